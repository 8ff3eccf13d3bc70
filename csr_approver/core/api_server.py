"""Whether the certificate that we see is the API server's own."""


def looks_like_api_server(addresses: tuple[str, ...]) -> bool:
    """Pods reach the API server under its Service's names, which a proxy's certificate has no reason to list."""
    return any(address == "kubernetes.default" or address.startswith("kubernetes.default.svc") for address in addresses)
