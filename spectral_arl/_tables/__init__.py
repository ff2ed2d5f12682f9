"""Tables: source -> columns -> `TableLayout.learn` -> `TableLayout.encode` -> rows."""
