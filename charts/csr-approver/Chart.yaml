apiVersion: v2
name: csr-approver
description: Approves kubelets' CertificateSigningRequests
type: application
version: 0.4.0
appVersion: "0.4.0"
# ValidatingAdmissionPolicy is v1 from 1.30. The -0 admits versions such as 1.30.2-eks-1552ad0.
kubeVersion: ">=1.30.0-0"
keywords: [kubelet, certificates, csr]
