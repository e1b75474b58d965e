"""The losses as docs/method.md writes them: in float64, with whole D x D matrices."""

import torch


def standardise(x):
    centred = x.double() - x.double().mean(dim=0)
    return centred / (centred.square().mean(dim=0) + 1e-5).sqrt()


def corr(x, y):
    return standardise(x).T @ standardise(y) / len(x)


def off_diagonal(matrix):
    return matrix * (1 - torch.eye(len(matrix)))


def invariance(c):
    return (1 - c.diagonal()).square().sum()


def barlow(z_a, z_b, lamb, target=0):
    c = corr(z_a, z_b)
    return invariance(c) + lamb * off_diagonal(c - target).square().sum()


def equation_1(z_a, z_b, h_a, h_b, beta):
    return barlow(z_a, z_b, beta, corr(h_a, h_b))


def algorithm_1(z_a, z_b, h_a, h_b, beta):
    target = torch.eye(z_a.shape[1]) + beta * off_diagonal(corr(h_a, h_b))
    return (corr(z_a, z_b) - target).square().sum()


def guess_e(z_a, z_b, h_a, beta):
    error = off_diagonal(corr(z_a, z_a) - corr(h_a, h_a))
    return invariance(corr(z_a, z_b)) + beta * error.square().sum()
