"""Every reason code, and what an operator does about it. The codes are public and never change."""

from enum import StrEnum


class Reason(StrEnum):
    AUTO_APPROVED = "AutoApproved"
    PASSED = "Passed"
    NOT_YET_JUDGED = "NotYetJudged"
    OTHER_SIGNER = "OtherSigner"
    ALREADY_DECIDED = "AlreadyDecided"
    RECOGNIZER_DISABLED = "RecognizerDisabled"
    NOT_FROM_A_NODE = "NotFromANode"
    UNREADABLE = "UnreadableRequest"
    UNRECOGNIZED = "UnrecognizedRequest"
    NOT_AUTHORIZED = "NotAuthorized"
    REVIEW_UNANSWERED = "ReviewUnanswered"
    WEAK_KEY = "WeakKey"
    EXPIRATION_TOO_LONG = "ExpirationTooLong"
    NODES_UNKNOWN = "NodesUnknown"
    NODE_NAME_NOT_ALLOWED = "NodeNameNotAllowed"
    NODE_IS_LIVE = "NodeIsLive"
    NODE_EXISTS = "NodeExists"
    NODE_IS_CONTROL_PLANE = "NodeIsControlPlane"
    REQUEST_TOO_OLD = "RequestTooOld"
    MALFORMED_NAME = "MalformedName"
    RESERVED_ADDRESS = "ReservedAddress"
    NODE_NOT_FOUND = "NodeNotFound"
    ADDRESS_NOT_ON_NODE = "AddressNotOnNode"
    API_SERVER_ADDRESS = "APIServerAddress"
    API_SERVER_UNKNOWN = "APIServerUnknown"
    ADDRESS_CONFLICT = "AddressConflict"
    DNS_NAME_NOT_ALLOWED = "DNSNameNotAllowed"
    IP_NOT_ALLOWED = "IPNotAllowed"
    NOT_IN_INVENTORY = "NotInInventory"
    INVENTORY_CONFLICT = "InventoryConflict"
    DNS_MISMATCH = "DNSMismatch"
    DNS_UNANSWERED = "DNSUnanswered"
    RULE_FAILED = "RuleFailed"
    RULE_ERROR = "RuleError"


_BY_HAND = "If you know the request is honest, approve it by hand with `kubectl certificate approve`."
_REBUILT = "If you are rebuilding this machine, delete its Node. If not, find out who has the bootstrap token."

ADVICE = {
    Reason.AUTO_APPROVED: "Nothing. If it stays pending, run `csr-approver status` to check the set-up.",
    Reason.PASSED: "Nothing.",
    Reason.NOT_YET_JUDGED: "Wait. If it lasts, check that a replica leads and can reach the API server.",
    Reason.OTHER_SIGNER: "Only the two kubelet signers are judged here. Ask whoever approves for this one.",
    Reason.ALREADY_DECIDED: "Nothing. A decision cannot be changed; the kubelet files a new request.",
    Reason.RECOGNIZER_DISABLED: "Leave it to another approver, or add the recognizer to `recognizers`.",
    Reason.NOT_FROM_A_NODE: f"Only a node's own serving request is judged here. {_BY_HAND}",
    Reason.UNREADABLE: "No kubelet writes such a request. Find out what filed it.",
    Reason.UNRECOGNIZED: "No kubelet writes such a request. Find out what filed it.",
    Reason.NOT_AUTHORIZED: "If this requester should have such certificates, grant it the role. It is asked again.",
    Reason.REVIEW_UNANSWERED: "Check that the API server answers, and that we may create subjectaccessreviews.",
    Reason.WEAK_KEY: "File the request again with RSA of 2048 bits or more, P-256, P-384, P-521 or Ed25519.",
    Reason.EXPIRATION_TOO_LONG: "Ask for a shorter life, or raise `maxExpirationSeconds`.",
    Reason.NODES_UNKNOWN: "Check that the API server answers, and that we may get, list and watch nodes.",
    Reason.NODE_NAME_NOT_ALLOWED: "Rename the node, or add a pattern to `bootstrap.nodeNames`.",
    Reason.NODE_IS_LIVE: f"It is approved once the Node stops reporting. {_REBUILT}",
    Reason.NODE_EXISTS: _REBUILT,
    Reason.NODE_IS_CONTROL_PLANE: f"{_REBUILT} {_BY_HAND}",
    Reason.REQUEST_TOO_OLD: "Delete this CSR and restart the kubelet, so that it files a new one; or delete the Node.",
    Reason.MALFORMED_NAME: "Correct the Node's addresses. If nobody set this one, treat the node as compromised.",
    Reason.RESERVED_ADDRESS: "Give the node another address, or list it for this node in `serving.inventory`.",
    Reason.NODE_NOT_FOUND: "It is judged again when the Node registers. If it never does, read the kubelet's log.",
    Reason.ADDRESS_NOT_ON_NODE: "A kubelet whose address changed asks again once this request is denied or deleted.",
    Reason.API_SERVER_ADDRESS: (
        "Give a control-plane Node the `controlPlaneLabel`; list an address that is truly shared in "
        "`serving.sharedAddresses`. Otherwise treat the node as compromised."
    ),
    Reason.API_SERVER_UNKNOWN: "Run `explain` against the cluster, which can read the API server's certificate.",
    Reason.ADDRESS_CONFLICT: (
        "Find out which Node is wrong, and delete it if it is gone. List a NAT address or a VIP in "
        "`serving.sharedAddresses`."
    ),
    Reason.DNS_NAME_NOT_ALLOWED: "Correct the Node's name, or add a pattern to `serving.dnsNames`.",
    Reason.IP_NOT_ALLOWED: "Correct the Node's IP, or add a range to `serving.ipRanges`.",
    Reason.NOT_IN_INVENTORY: "Correct the Node's addresses, or its entry in `serving.inventory`.",
    Reason.INVENTORY_CONFLICT: "Correct the Node's addresses, or the other node's entry in `serving.inventory`.",
    Reason.DNS_MISMATCH: "Correct the DNS records. They are looked up again.",
    Reason.DNS_UNANSWERED: "Check the name servers (`serving.nameservers`). The names are looked up again.",
    Reason.RULE_FAILED: "Compare the rule with its input, and correct the node or the rule.",
    Reason.RULE_ERROR: "Correct the rule. Test for a label with `'key' in node.labels` before reading it.",
}
