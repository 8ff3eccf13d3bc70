# For `promtool test rules`. A series has one sample each `interval`; `1x20` is 21 of them. Rules run once a minute.
rule_files: [../../charts/csr-approver/files/alerts.yaml]
tests:
  - name: a CSR held for 15 minutes alerts with its reason, but not a blocked node's or one that only a standby counts
    interval: 1m
    input_series:
      - {series: 'csr_approver_held_age_seconds{job="csr-approver", cluster="held", instance="a", reason="ForeignName"}', values: 0+60x20}
      - {series: 'csr_approver_leader{job="csr-approver", cluster="held", instance="a"}', values: 1x20}
      - {series: 'csr_approver_held_age_seconds{job="csr-approver", cluster="held", instance="a", reason="NodeBlocked"}', values: 0+60x20}
      - {series: 'csr_approver_leader{job="csr-approver", cluster="ignored", instance="a"}', values: 1x20}
      - {series: 'csr_approver_held_age_seconds{job="csr-approver", cluster="ignored", instance="b", reason="NotYetJudged"}', values: 0+60x20}
      - {series: 'csr_approver_leader{job="csr-approver", cluster="ignored", instance="b"}', values: 0x20}
    alert_rule_test:
      - {alertname: CSRApproverRequestHeld, eval_time: 14m}
      - alertname: CSRApproverRequestHeld
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: csr-approver, cluster: held, reason: ForeignName, severity: warning}
            exp_annotations:
              summary: A kubelet's CSR in cluster held has been held for over 15 minutes, as ForeignName.
              description: Run `csr-approver status` to see which one, and why.
              runbook_url: docs/alerts.md#csrapproverrequestheld

  - name: a join that waits alerts well before kubeadm gives up, but not one that is held for 2 minutes or that a standby counts
    interval: 30s
    input_series:
      - {series: 'csr_approver_oldest_join_age_seconds{job="csr-approver", cluster="waits", instance="a"}', values: 0+30x10}
      - {series: 'csr_approver_leader{job="csr-approver", cluster="waits", instance="a"}', values: 1x10}
      - {series: 'csr_approver_oldest_join_age_seconds{job="csr-approver", cluster="in-progress", instance="a"}', values: 5+30x4 0x5}
      - {series: 'csr_approver_leader{job="csr-approver", cluster="in-progress", instance="a"}', values: 1x10}
      - {series: 'csr_approver_oldest_join_age_seconds{job="csr-approver", cluster="in-progress", instance="b"}', values: 0+30x10}
      - {series: 'csr_approver_leader{job="csr-approver", cluster="in-progress", instance="b"}', values: 0x10}
    alert_rule_test:
      - {alertname: CSRApproverJoinWaiting, eval_time: 2m}
      - alertname: CSRApproverJoinWaiting
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: csr-approver, cluster: waits, severity: warning}
            exp_annotations:
              summary: A node has been waiting for over 2 minutes to join cluster waits.
              description: Run `csr-approver status` to see which one, and why. `kubeadm join` gives up after 5 minutes.
              runbook_url: docs/alerts.md#csrapproverjoinwaiting

  - name: an unused join alerts for as long as it is counted, but not one that is counted for a moment
    interval: 1m
    input_series:
      - {series: 'csr_approver_unused_joins{job="csr-approver", cluster="unused", instance="a"}', values: 0 1x58 0x5}
      - {series: 'csr_approver_leader{job="csr-approver", cluster="unused", instance="a"}', values: 1x65}
      - {series: 'csr_approver_unused_joins{job="csr-approver", cluster="moment", instance="a"}', values: 0 0 1 0x62}
      - {series: 'csr_approver_leader{job="csr-approver", cluster="moment", instance="a"}', values: 1x65}
    alert_rule_test:
      - alertname: CSRApproverUnusedJoin
        eval_time: 2m
        exp_alerts: &unused
          - exp_labels: {job: csr-approver, cluster: unused, severity: warning}
            exp_annotations:
              summary: A join to cluster unused was approved, but its Node did not register.
              description: Somebody may hold an identity that no Node shows. Run `csr-approver status` to see who asked.
              runbook_url: docs/alerts.md#csrapproverunusedjoin
      - {alertname: CSRApproverUnusedJoin, eval_time: 59m, exp_alerts: *unused}
      - {alertname: CSRApproverUnusedJoin, eval_time: 60m}

  - name: the first denial alerts, and so does a later one, but not a changed address or an approval
    interval: 1m
    input_series:
      - series: 'csr_approver_decisions_total{job="csr-approver", cluster="c", verdict="deny", reason="IPNotAllowed"}'
        values: _x5 1x60 2x10
      - series: 'csr_approver_decisions_total{job="csr-approver", cluster="c", verdict="deny", reason="AddressNotOnNode"}'
        values: _x2 1+1x70
      - series: 'csr_approver_decisions_total{job="csr-approver", cluster="c", verdict="approve", reason="AutoApproved"}'
        values: 1+1x75
    alert_rule_test:
      - {alertname: CSRApproverRequestDenied, eval_time: 4m}
      - alertname: CSRApproverRequestDenied
        eval_time: 6m
        exp_alerts: &denied
          - exp_labels: {job: csr-approver, cluster: c, reason: IPNotAllowed, severity: warning}
            exp_annotations:
              summary: A kubelet's CSR in cluster c was denied for IPNotAllowed.
              description: Run `csr-approver status` to see which nodes still have no certificate, and what to do.
              runbook_url: docs/alerts.md#csrapproverrequestdenied
      - {alertname: CSRApproverRequestDenied, eval_time: 50m}
      - {alertname: CSRApproverRequestDenied, eval_time: 68m, exp_alerts: *denied}

  - name: a signer that has stopped alerts, and one that is a little late does not
    interval: 1m
    input_series:
      - {series: 'csr_approver_approved_not_issued{job="csr-approver", cluster="stopped", instance="a"}', values: 1x20}
      - {series: 'csr_approver_approved_not_issued{job="csr-approver", cluster="stopped", instance="b"}', values: 1x20}
      - {series: 'csr_approver_approved_not_issued{job="csr-approver", cluster="late", instance="a"}', values: 5x5 0 5x5}
    alert_rule_test:
      - alertname: CSRApproverNotIssued
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: csr-approver, cluster: stopped, severity: warning}
            exp_annotations:
              summary: Approved CSRs in cluster stopped get no certificate.
              description: Check that kube-controller-manager runs its csrsigning controller, with the signing key.
              runbook_url: docs/alerts.md#csrapprovernotissued

  - name: the first override alerts, and so does a later one, but not a gap in the scrapes
    interval: 1m
    input_series:
      - series: 'csr_approver_overridden_total{job="csr-approver", cluster="c", reason="NodeIsLive"}'
        values: _x5 1x44 _x20 1x39 2x10
    alert_rule_test:
      - {alertname: CSRApproverOverridden, eval_time: 4m}
      - alertname: CSRApproverOverridden
        eval_time: 6m
        exp_alerts: &overridden
          - exp_labels: {job: csr-approver, cluster: c, reason: NodeIsLive, severity: warning}
            exp_annotations:
              summary: Another approver approved a CSR in cluster c that was held for NodeIsLive.
              description: It is bypassing the policy. The log names the CSR.
              runbook_url: docs/alerts.md#csrapproveroverridden
      - {alertname: CSRApproverOverridden, eval_time: 40m}
      - {alertname: CSRApproverOverridden, eval_time: 95m}
      - {alertname: CSRApproverOverridden, eval_time: 112m, exp_alerts: *overridden}

  - name: one replica is enough, and none alerts within 3 minutes
    interval: 1m
    input_series:
      - {series: 'up{job="csr-approver", instance="a"}', values: 0x40}
      - {series: 'up{job="csr-approver", instance="b"}', values: 1x15 0x24}
      - {series: 'up{job="another", instance="c"}', values: 1x40}
    alert_rule_test:
      - {alertname: CSRApproverDown, eval_time: 15m}
      - alertname: CSRApproverDown
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of csr-approver can be scraped.
              description: New nodes may not join, and certificates may not be renewed. Run `kubectl describe` on the pods.
              runbook_url: docs/alerts.md#csrapproverdown

  - name: a rollout that stops the only replica first, and takes 90 seconds, does not alert
    interval: 30s
    input_series:
      - {series: 'up{job="csr-approver", instance="old"}', values: 1 1 stale}
      - {series: 'csr_approver_leader{job="csr-approver", cluster="c", instance="old"}', values: 1 1 stale}
      - {series: 'up{job="csr-approver", instance="new"}', values: _x3 0 0 1x8}
      - {series: 'csr_approver_leader{job="csr-approver", cluster="c", instance="new"}', values: _x5 0 0 1x6}
    alert_rule_test:
      - {alertname: CSRApproverDown, eval_time: 2m}
      - {alertname: CSRApproverDown, eval_time: 3m}
      - {alertname: CSRApproverNoLeader, eval_time: 3m}
      - {alertname: CSRApproverNoLeader, eval_time: 4m}

  - name: a cluster with no leader alerts within 3 minutes, and a failover does not
    interval: 1m
    input_series:
      - {series: 'csr_approver_leader{job="csr-approver", cluster="none", instance="a"}', values: 0x10}
      - {series: 'csr_approver_leader{job="csr-approver", cluster="none", instance="b"}', values: 0x10}
      - {series: 'csr_approver_leader{job="csr-approver", cluster="failover", instance="a"}', values: 1 0x9}
      - {series: 'csr_approver_leader{job="csr-approver", cluster="failover", instance="b"}', values: 0 0 1x8}
    alert_rule_test:
      - alertname: CSRApproverNoLeader
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: csr-approver, cluster: none, severity: critical}
            exp_annotations:
              summary: No replica judges the CSRs of cluster none.
              description: Check that the replicas reach its API server, and may use the Lease csr-approver.
              runbook_url: docs/alerts.md#csrapprovernoleader

  - name: a replica that stays out of step alerts, and a restart of the API server does not
    interval: 1m
    input_series:
      - {series: 'csr_approver_synced{job="csr-approver", cluster="c", instance="a"}', values: 0x15}
      - {series: 'csr_approver_synced{job="csr-approver", cluster="c", instance="b"}', values: 1x8 0x6}
    alert_rule_test:
      - alertname: CSRApproverNotSynced
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: csr-approver, cluster: c, instance: a, severity: warning}
            exp_annotations:
              summary: Replica a cannot follow the CSRs or the Nodes of cluster c.
              description: Its log names the request that fails.
              runbook_url: docs/alerts.md#csrapprovernotsynced

  - name: approvals that all fail alert among many renewals, and conflicts and rare errors do not
    interval: 1m
    input_series:
      - {series: 'csr_approver_api_requests_total{job="csr-approver", cluster="c", verb="patch", code="403"}', values: 0+1x20}
      - {series: 'csr_approver_api_requests_total{job="csr-approver", cluster="c", verb="update", code="200"}', values: 0+30x20}
      - {series: 'csr_approver_api_requests_total{job="csr-approver", cluster="c", verb="update", code="0"}', values: 0+1x20}
      - {series: 'csr_approver_api_requests_total{job="csr-approver", cluster="c", verb="create", code="409"}', values: 0+9x20}
    alert_rule_test:
      - alertname: CSRApproverAPIErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: csr-approver, cluster: c, verb: patch, severity: warning}
            exp_annotations:
              summary: Over 10% of patch requests to cluster c fail.
              description: Run `csr-approver status`, which names a missing permission, and read the log.
              runbook_url: docs/alerts.md#csrapproverapierrors

  - name: only the cluster with invalid files alerts
    interval: 1m
    input_series:
      - {series: 'csr_approver_config_invalid{job="csr-approver", cluster="bad", instance="a"}', values: 1x10}
      - {series: 'csr_approver_config_invalid{job="csr-approver", cluster="good", instance="a"}', values: 0x10}
    alert_rule_test:
      - alertname: CSRApproverConfigInvalid
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: csr-approver, cluster: bad, severity: warning}
            exp_annotations:
              summary: The kubeconfig or the policy of cluster bad is invalid.
              description: The log and `csr-approver status` say what is wrong, and whether the cluster is still served.
              runbook_url: docs/alerts.md#csrapproverconfiginvalid

  - name: a replica that cannot discover alerts, and a short outage does not
    interval: 1m
    input_series:
      - {series: 'csr_approver_fleet_healthy{job="csr-approver", instance="a"}', values: 0x15}
      - {series: 'csr_approver_fleet_healthy{job="csr-approver", instance="b"}', values: 1x5 0x9}
    alert_rule_test:
      - alertname: CSRApproverFleetUnhealthy
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: csr-approver, instance: a, severity: warning}
            exp_annotations:
              summary: Replica a cannot read which clusters to serve, or a named policy is invalid.
              description: The clusters that it knows go on, but new ones may not be served. Its log says what is wrong.
              runbook_url: docs/alerts.md#csrapproverfleetunhealthy

  - name: lost lines alert for half an hour, also if they were lost before the first scrape
    interval: 1m
    input_series:
      - {series: 'csr_approver_log_lines_lost_total{job="csr-approver", instance="a"}', values: 3x59 9x40}
      - {series: 'csr_approver_log_lines_lost_total{job="csr-approver", instance="b"}', values: 0x100}
    alert_rule_test:
      - alertname: CSRApproverLogLinesLost
        eval_time: 1m
        exp_alerts: &lost
          - exp_labels: {job: csr-approver, instance: a, severity: warning}
            exp_annotations:
              summary: Replica a has lost log lines, so its audit log may have gaps.
              description: Check its node's disk, and whatever reads its output.
              runbook_url: docs/alerts.md#csrapproverloglineslost
      - {alertname: CSRApproverLogLinesLost, eval_time: 45m}
      - {alertname: CSRApproverLogLinesLost, eval_time: 62m, exp_alerts: *lost}
      - {alertname: CSRApproverLogLinesLost, eval_time: 95m}

  - name: a certificate with 7 days left or none alerts, but not one with 36, a renewed one, or one that was never issued
    interval: 1m
    input_series:
      - {series: 'kubelet_certificate_manager_client_ttl_seconds{instance="10.0.0.1:10250", node="a"}', values: 604800-60x20}
      - {series: 'kubelet_certificate_manager_server_ttl_seconds{instance="10.0.0.1:10250", node="a"}', values: 3110400-60x20}
      - {series: 'kubelet_certificate_manager_client_ttl_seconds{instance="b"}', values: 604800-60x9 31536000-60x10}
      - {series: 'kubelet_certificate_manager_server_ttl_seconds{instance="b"}', values: 0-60x20}
      - {series: 'kubelet_certificate_manager_server_ttl_seconds{instance="c"}', values: Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf}
    alert_rule_test:
      - alertname: CSRApproverKubeletCertificateExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: "10.0.0.1:10250", node: a, certificate: client, severity: critical}
            exp_annotations:
              summary: The client certificate of kubelet a expires soon, or has expired.
              description: Run `csr-approver certificates` to see when, and why it was not renewed.
              runbook_url: docs/alerts.md#csrapproverkubeletcertificateexpiring
          - exp_labels: {instance: b, certificate: serving, severity: critical}
            exp_annotations:
              summary: The serving certificate of kubelet b expires soon, or has expired.
              description: Run `csr-approver certificates` to see when, and why it was not renewed.
              runbook_url: docs/alerts.md#csrapproverkubeletcertificateexpiring

  - name: renewals that keep failing alert, however slowly, and one that failed once does not
    interval: 1m
    input_series:
      - {series: 'kubelet_certificate_manager_client_expiration_renew_errors{instance="a"}', values: 0+2x90}
      - {series: 'kubelet_server_expiration_renew_errors{instance="a"}', values: 0x5 1x85}
      - {series: 'kubelet_server_expiration_renew_errors{instance="b"}', values: 0x15 1x15 2x15 3x15 4x15 5x15}
    alert_rule_test:
      - alertname: CSRApproverKubeletRenewalFailing
        eval_time: 80m
        exp_alerts:
          - exp_labels: {instance: a, certificate: client, severity: warning}
            exp_annotations:
              summary: Kubelet a has failed to renew its client certificate for an hour.
              description: Run `csr-approver certificates`, and read the kubelet's log.
              runbook_url: docs/alerts.md#csrapproverkubeletrenewalfailing
          - exp_labels: {instance: b, certificate: serving, severity: warning}
            exp_annotations:
              summary: Kubelet b has failed to renew its serving certificate for an hour.
              description: Run `csr-approver certificates`, and read the kubelet's log.
              runbook_url: docs/alerts.md#csrapproverkubeletrenewalfailing
