"""What the API server's certificate and version tell us."""


def looks_like_api_server(addresses: tuple[str, ...]) -> bool:
    """Pods reach the API server under its Service's names, which a proxy's certificate has no reason to list."""
    return any(address == "kubernetes.default" or address.startswith("kubernetes.default.svc") for address in addresses)


def is_role_label(label: str) -> bool:
    return label.startswith("node-role.kubernetes.io/")


def workers_choose_roles(server_version: str) -> bool:
    """k0s turns node.k0sproject.io/role=X, which a kubelet may set, into the label node-role.kubernetes.io/X."""
    return "+k0s" in server_version
