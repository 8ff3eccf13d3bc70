# A Prometheus rule file, for a scrape job named csr-approver. The chart puts its own job and namespace in.
# Each runbook_url is a path in the source tree; the chart's metrics.prometheusRule.runbookUrl makes it a URL.
groups:
  - name: csr-approver
    rules:
      - alert: CSRApproverRequestHeld
        # Only the leader knows which CSRs are ignored. A blocked node is held on purpose.
        # `for` is short, since a change of the reason starts it again.
        expr: |
          max by (job, namespace, cluster, reason) (
            csr_approver_held_age_seconds{job="csr-approver", reason!="NodeBlocked"}
            and ignoring (reason) csr_approver_leader{job="csr-approver"} == 1
          ) > 840
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A kubelet's CSR in cluster {{ $labels.cluster }} has been held for over 15 minutes, as {{ $labels.reason }}.
          description: Run `csr-approver status` to see which one, and why.
          runbook_url: docs/alerts.md#csrapproverrequestheld

      - alert: CSRApproverJoinWaiting
        # `kubeadm join` gives up after 5 minutes. A hold for JoinInProgress ends by itself within 2.
        expr: |
          max by (job, namespace, cluster) (
            csr_approver_oldest_join_age_seconds{job="csr-approver"} and csr_approver_leader{job="csr-approver"} == 1
          ) > 140
        labels: {severity: warning}
        annotations:
          summary: A node has been waiting for over 2 minutes to join cluster {{ $labels.cluster }}.
          description: Run `csr-approver status` to see which one, and why. `kubeadm join` gives up after 5 minutes.
          runbook_url: docs/alerts.md#csrapproverjoinwaiting

      - alert: CSRApproverUnusedJoin
        expr: |
          max by (job, namespace, cluster) (
            csr_approver_unused_joins{job="csr-approver"} and csr_approver_leader{job="csr-approver"} == 1
          ) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A join to cluster {{ $labels.cluster }} was approved, but its Node did not register.
          description: Somebody may hold an identity that no Node shows. Run `csr-approver status` to see who asked.
          runbook_url: docs/alerts.md#csrapproverunusedjoin

      - alert: CSRApproverRequestDenied
        # AddressNotOnNode is routine: a node's address changed, and its kubelet asks again with the new one.
        # The series is born at 1, which increase() does not see.
        expr: |
          count by (job, namespace, cluster, reason) (
            increase(csr_approver_decisions_total{job="csr-approver", verdict="deny", reason!="AddressNotOnNode"}[30m]) > 0
            or (
              csr_approver_decisions_total{job="csr-approver", verdict="deny", reason!="AddressNotOnNode"}
              unless last_over_time(csr_approver_decisions_total{job="csr-approver", verdict="deny"}[1d] offset 30m)
            )
          )
        labels: {severity: warning}
        annotations:
          summary: A kubelet's CSR in cluster {{ $labels.cluster }} was denied for {{ $labels.reason }}.
          description: Run `csr-approver status` to see which nodes still have no certificate, and what to do.
          runbook_url: docs/alerts.md#csrapproverrequestdenied

      - alert: CSRApproverNotIssued
        expr: max by (job, namespace, cluster) (csr_approver_approved_not_issued{job="csr-approver"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Approved CSRs in cluster {{ $labels.cluster }} get no certificate.
          description: Check that kube-controller-manager runs its csrsigning controller, with the signing key.
          runbook_url: docs/alerts.md#csrapprovernotissued

      - alert: CSRApproverOverridden
        # The series is born at 1, which increase() does not see.
        expr: |
          count by (job, namespace, cluster, reason) (
            increase(csr_approver_overridden_total{job="csr-approver"}[30m]) > 0
            or (
              csr_approver_overridden_total{job="csr-approver"}
              unless last_over_time(csr_approver_overridden_total{job="csr-approver"}[1d] offset 30m)
            )
          )
        labels: {severity: warning}
        annotations:
          summary: Another approver approved a CSR in cluster {{ $labels.cluster }} that was held for {{ $labels.reason }}.
          description: It is bypassing the policy. The log names the CSR.
          runbook_url: docs/alerts.md#csrapproveroverridden

      - alert: CSRApproverDown
        # This and the next outlast a rollout, and still fire before `kubeadm join` gives up.
        expr: absent(up{job="csr-approver"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of csr-approver can be scraped.
          description: New nodes may not join, and certificates may not be renewed. Run `kubectl describe` on the pods.
          runbook_url: docs/alerts.md#csrapproverdown

      - alert: CSRApproverNoLeader
        expr: max by (job, namespace, cluster) (csr_approver_leader{job="csr-approver"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica judges the CSRs of cluster {{ $labels.cluster }}.
          description: Check that the replicas reach its API server, and may use the Lease csr-approver.
          runbook_url: docs/alerts.md#csrapprovernoleader

      - alert: CSRApproverNotSynced
        expr: csr_approver_synced{job="csr-approver"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.instance }} cannot follow the CSRs or the Nodes of cluster {{ $labels.cluster }}.
          description: Its log names the request that fails.
          runbook_url: docs/alerts.md#csrapprovernotsynced

      - alert: CSRApproverAPIErrors
        # By verb, or the Lease's renewals would hide approvals that all fail. 404, 409 and 410 are routine.
        expr: |
          sum by (job, namespace, cluster, verb) (
            rate(csr_approver_api_requests_total{job="csr-approver", code!~"2..|404|409|410"}[5m])
          )
          / sum by (job, namespace, cluster, verb) (rate(csr_approver_api_requests_total{job="csr-approver"}[5m]))
          > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of {{ $labels.verb }} requests to cluster {{ $labels.cluster }} fail.
          description: Run `csr-approver status`, which names a missing permission, and read the log.
          runbook_url: docs/alerts.md#csrapproverapierrors

      - alert: CSRApproverConfigInvalid
        expr: max by (job, namespace, cluster) (csr_approver_config_invalid{job="csr-approver"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The kubeconfig or the policy of cluster {{ $labels.cluster }} is invalid.
          description: The log and `csr-approver status` say what is wrong, and whether the cluster is still served.
          runbook_url: docs/alerts.md#csrapproverconfiginvalid

      - alert: CSRApproverFleetUnhealthy
        expr: csr_approver_fleet_healthy{job="csr-approver"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.instance }} cannot read which clusters to serve, or a named policy is invalid.
          description: The clusters that it knows go on, but new ones may not be served. Its log says what is wrong.
          runbook_url: docs/alerts.md#csrapproverfleetunhealthy

      - alert: CSRApproverLogLinesLost
        # increase() does not see what was lost before the first scrape.
        expr: |
          increase(csr_approver_log_lines_lost_total{job="csr-approver"}[30m]) > 0
          or (
            csr_approver_log_lines_lost_total{job="csr-approver"} > 0
            unless last_over_time(csr_approver_log_lines_lost_total{job="csr-approver"}[1d] offset 30m)
          )
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.instance }} has lost log lines, so its audit log may have gaps.
          description: Check its node's disk, and whatever reads its output.
          runbook_url: docs/alerts.md#csrapproverloglineslost

  # These read the kubelets' own metrics, from whichever job scrapes them.
  - name: csr-approver-kubelets
    rules:
      - alert: CSRApproverKubeletCertificateExpiring
        # A kubelet renews by 90% of the lifetime, which is 36 days before the end of a year. The limit is 14 days.
        expr: |
          min by (cluster, node, instance, certificate) (
            label_replace(kubelet_certificate_manager_client_ttl_seconds, "certificate", "client", "", "")
            or label_replace(kubelet_certificate_manager_server_ttl_seconds, "certificate", "serving", "", "")
          ) < 1209600
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.certificate }} certificate of kubelet {{ or $labels.node $labels.instance }} expires soon, or has expired.
          description: Run `csr-approver certificates` to see when, and why it was not renewed.
          runbook_url: docs/alerts.md#csrapproverkubeletcertificateexpiring

      - alert: CSRApproverKubeletRenewalFailing
        # A kubelet waits 15 minutes for a CSR before it counts an error.
        expr: |
          max by (cluster, node, instance, certificate) (
            label_replace(increase(kubelet_certificate_manager_client_expiration_renew_errors[30m]), "certificate", "client", "", "")
            or label_replace(increase(kubelet_server_expiration_renew_errors[30m]), "certificate", "serving", "", "")
          ) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Kubelet {{ or $labels.node $labels.instance }} has failed to renew its {{ $labels.certificate }} certificate for an hour.
          description: Run `csr-approver certificates`, and read the kubelet's log.
          runbook_url: docs/alerts.md#csrapproverkubeletrenewalfailing
