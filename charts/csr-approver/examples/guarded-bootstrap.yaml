# Bootstrap requests get a review that the built-in approver does not ask. Once this is installed, delete
# the binding kubeadm:node-autoapprove-bootstrap, and only csr-approver can approve them (docs/installation.md).
policy:
  reviews:
    node-client: guardednodeclient
