"""A Kubernetes controller that approves kubelets' CertificateSigningRequests.

The public surface is the command line (docs/command-line.md). No Python name here is public.
"""

__version__ = "0.4.0"
