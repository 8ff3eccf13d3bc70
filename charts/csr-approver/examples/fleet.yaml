# One deployment for many hosted clusters (docs/fleet.md).
fleet:
  enabled: true
  secrets:
    # Its keys are NAME.kubeconfig and NAME.policy.yaml already.
    - name: hosted-clusters
    # As Cluster API writes it. The cluster is called blue.
    - name: blue-kubeconfig
      items:
        - {key: value, path: blue.kubeconfig}
