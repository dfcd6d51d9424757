"""Well-formed requests, and a seeded way to damage any protocol that is made of lines."""

REQUESTS = [
    b"GET /css/theme.css?a=%41&b HTTP/1.1\r\nHost: [::1]:80\r\nIf-None-Match: x\r\n\r\n",
    b"HEAD /healthz HTTP/1.0\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n",
    b"CONNECT /api/ HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic YQ==\r\nOrigin: http://localhost\r\n\r\n",
    b"PUT /api/vhosts/v HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n{}",
    b"POST /api/users HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n2;a\r\n{}\r\n0\r\n\r\n",
]


def mangle_lines(chance, data):
    data = bytearray(data)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(data) + 1)
        splice = chance.choice([b"", b"\r\n", b"\0", b"%", b":", b"-1", b"9" * 30, b"\xff", chance.randbytes(3)])
        data[at : at + chance.choice([0, 1, 1, 8])] = splice
    return bytes(data)
