# In a management cluster: serve each Cluster in two namespaces, and hold nodes that have no Machine (docs/fleet.md).
# The pods may then get any Secret in those namespaces, such as each cluster's CA key.
fleet:
  enabled: true
  discover:
    mode: cluster-api
    namespaces: [team-a, team-b]
  policies:
    # For a Cluster with the annotation csr-approver/policy: with-pools
    with-pools:
      machines:
        enabled: true
        exempt: ["pool-.*"]
policy:
  machines:
    enabled: true
