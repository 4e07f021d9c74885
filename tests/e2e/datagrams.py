"""UDP for guests, whose sockets the test's own process cannot hold. It runs as a program.

serve NAME ADDRESS PORT        answers each datagram with NAME, padded to the datagram's size
ask ADDRESS PORT SIZE SOURCE   prints the answer's name and size, "refused" or "silent"
"""

import signal
import socket
import sys


def _socket_for(address):
    return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)


def serve(name, address, port):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with _socket_for(address) as server:
        server.bind((address, int(port)))
        while True:
            heard, peer = server.recvfrom(65536)
            server.sendto(name.encode().ljust(len(heard)), peer)


def ask(address, port, size, source_port):
    with _socket_for(address) as client:
        client.settimeout(3)
        client.bind(("", int(source_port)))
        client.connect((address, int(port)))
        try:
            client.send(b"?" * int(size))
            answer = client.recv(65536)
        except ConnectionRefusedError:
            print("refused")
        except TimeoutError:
            print("silent")
        else:
            print(answer.decode().strip(), len(answer))


if __name__ == "__main__":
    {"serve": serve, "ask": ask}[sys.argv[1]](*sys.argv[2:])
