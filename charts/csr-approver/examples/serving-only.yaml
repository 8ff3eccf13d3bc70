# Beside the built-in approver, which goes on approving client certificates.
policy:
  recognizers: [node-serving]
