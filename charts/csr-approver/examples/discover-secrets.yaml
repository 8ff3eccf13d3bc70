# Serve each labelled Secret in one namespace (docs/fleet.md).
# The pods may read every Secret there, whatever its labels, so keep nothing else in it.
fleet:
  enabled: true
  discover:
    mode: secrets
    namespaces: [hosted-clusters]
    selector: csr-approver/serve=true
  policies:
    # For a Secret with the annotation csr-approver/policy: serving-only
    serving-only:
      recognizers: [node-serving]
