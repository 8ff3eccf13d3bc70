apiVersion: v2
name: csr-approver
description: Approves kubelets' CertificateSigningRequests
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [kubelet, certificates, csr]
