"""Kubeconfigs, and the credentials that they name."""
