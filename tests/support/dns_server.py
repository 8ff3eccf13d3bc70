"""A DNS server on loopback."""

import socket
import threading
from contextlib import suppress

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset

SILENT, FAIL = "silent", "fail"


class DnsServer:
    """`records` maps a name to its IPs, to SILENT or to FAIL, and may change while it runs."""

    def __init__(self, records):
        self.records, self.asked = records, []
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self._socket.settimeout(0.1)
        self.address = f"127.0.0.1:{self._socket.getsockname()[1]}"
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()
        self._socket.close()

    def _serve(self):
        while not self._stopped.is_set():
            with suppress(TimeoutError):
                data, client = self._socket.recvfrom(4096)
                if response := self._answer(dns.message.from_wire(data)):
                    self._socket.sendto(response.to_wire(), client)

    def _answer(self, query):
        (question,) = query.question
        name = question.name.to_text(omit_final_dot=True)
        self.asked.append(name)
        found, response = self.records.get(name), dns.message.make_response(query)
        if found == SILENT:
            return None
        if found in (None, FAIL):
            response.set_rcode(dns.rcode.SERVFAIL if found else dns.rcode.NXDOMAIN)
        elif ips := [ip for ip in found if (":" in ip) == (question.rdtype == dns.rdatatype.AAAA)]:
            response.answer.append(dns.rrset.from_text_list(question.name, 60, "IN", question.rdtype, ips))
        return response
