# Build with ci/docs. The home page and the changelog are added by ci/docs_hooks.py.
site_name: spectral_arl
site_description: Encoders that keep a target and hide a sensitive attribute, in closed form
strict: true
use_directory_urls: false # so that site/index.html opens without a server
hooks: [ci/docs_hooks.py]
watch: [README.md, CHANGELOG.md, spectral_arl]
extra_css: [assets/tables.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the site fetches nothing from elsewhere
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.top]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            extensions: [ci/docs_parameters.py]
            filters: ["!^_", "^__add__$"]
            inherited_members: true
            merge_init_into_class: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_symbol_type_heading: true

nav:
  - Start:
      - Home: index.md
      - getting-started.md
      - glossary.md
  - A score for a reviewer:
      - Tutorial: tutorial.md
      - scores.md
      - audit.md
  - An embedding:
      - embeddings.md
  - Batches and sites:
      - removing-a-site.md
      - private-sites.md
      - Threat model: threat-model.md
  - A GPU:
      - gpus-and-clusters.md
  - Guides:
      - Choosing settings: choosing.md
      - guarantees.md
      - tables.md
      - command-line.md
  - Evidence:
      - mathematics.md
      - experiments.md
      - benchmarks.md
  - Reference:
      - Overview: reference.md
      - reference/encoders.md
      - reference/erasers.md
      - reference/audits.md
      - reference/cca.md
      - reference/settings.md
      - reference/sklearn.md
      - reference/plot.md
      - reference/privacy.md
      - file-formats.md
  - The project:
      - changelog.md
      - contributing.md
