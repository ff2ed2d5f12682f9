"""The paper, transcribed literally and densely. Columns are samples, as they are there."""

import numpy as np
from scipy.linalg import null_space, orth

RANK = 1e-10


def one_hot(labels):
    return (np.asarray(labels)[:, None] == np.unique(labels)).astype(float)


def centre(M):
    return M - M.mean(axis=1, keepdims=True)


class Paper:
    """Sections 2 and 3 of the supplement, for rows X and matrices Y, S. No kernel means linear."""

    def __init__(self, X, Y, S, kernel=None):
        self.X, self.kernel, self.n = X, kernel, len(X)
        self.Y, self.S = centre(Y.T), centre(S.T)
        if kernel is None:
            self.features = centre(X.T)
        else:
            D = np.eye(self.n) - 1 / self.n
            self.features = D @ kernel(X, X) @ D
        self.L = orth(self.features.T, RANK)

    def B(self, lam):
        Y, S, L = self.Y, self.S, self.L
        return L.T @ (lam * S.T @ S - (1 - lam) * Y.T @ Y) @ L

    def eigenpairs(self, lam):
        values, vectors = np.linalg.eigh(self.B(lam))
        negative = values < -RANK * np.abs(values).max()
        return values[negative], vectors[:, negative]

    def errors(self, G):
        """(J_y, J_s), from equation (F)."""
        M = self.L @ G
        return tuple((np.sum(T**2) - np.sum((T @ M) ** 2)) / self.n for T in (self.Y, self.S))

    def encode(self, G, rows):
        """Z as rows, scaled to variance 1 on the training rows."""
        theta = G.T @ self.L.T @ np.linalg.pinv(self.features, RANK)
        if self.kernel is None:
            phi = (rows - self.X.mean(axis=0)).T
        else:
            phi = self.kernel(self.X, rows) - self.kernel(self.X, self.X).mean(axis=1)[:, None]
            phi = phi - phi.mean(axis=0)
        return (theta @ phi).T * np.sqrt(self.n)

    def bounds(self):
        """Lemma 4: ((gamma_min, gamma_max), (alpha_min, alpha_max))."""
        V_y, V_s = orth((self.Y @ self.L).T, RANK), null_space(self.S @ self.L, RANK)
        gamma_min = self.errors(np.eye(self.L.shape[1]))[0]
        alpha_max = np.sum(self.S**2) / self.n
        return (gamma_min, self.errors(V_s)[0]), (self.errors(V_y)[1], alpha_max)


def least_squares_error(Z, T):
    design = np.column_stack([Z, np.ones(len(Z))])
    return np.sum((T - design @ np.linalg.lstsq(design, T)[0]) ** 2) / len(Z)


def canonical_correlations(A, B):
    """By orthonormal bases of the centred columns, with no covariance formed."""
    A, B = (orth(M - M.mean(axis=0), RANK) for M in (A, B))
    return np.linalg.svd(A.T @ B, compute_uv=False)


def ridge_encoder(K, Y, S, ridge, lam):
    """Z on the training rows, up to whitening, from a dense solve with the kernel matrix K."""
    n = len(K)
    D = np.eye(n) - 1 / n
    hat = D @ K @ D @ np.linalg.inv(D @ K @ D + n * ridge * np.eye(n))
    values, vectors = np.linalg.eigh((hat + hat.T) / 2)
    root = vectors * np.sqrt(np.maximum(values, 0))
    Y, S = root.T @ D @ Y, root.T @ D @ S
    values, G = np.linalg.eigh(lam * S @ S.T - (1 - lam) * Y @ Y.T)
    return root @ G[:, values < -RANK * np.abs(values).max()]
