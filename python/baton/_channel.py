"""One process's connection to the coordinator or to its worker."""

import logging
import secrets
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf

import zmq

from baton._messages import Error, ErrorCode, Message
from baton._wire import (
    MAX_FRAME_BYTES,
    Envelope,
    MalformedMessageError,
    OversizeMessageError,
    decode,
    encode,
    type_name,
)

_REMEMBERED_REPLIES = 16
_REMEMBERED_BYTES = 64 << 20
_MAX_UNANSWERED = 4096
# In each direction. Beyond it, the sender waits.
_MAX_QUEUED_MESSAGES = 64
_LINGER_MS = 1000

_log = logging.getLogger(__name__)


class RequestError(Exception):
    """Raised by a handler to answer with an error. `key` names the job key that is to blame."""

    def __init__(self, code: ErrorCode, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.reply = Error(code, message, key)


@dataclass(frozen=True)
class Request:
    id: int
    body: Message


# Returns the reply, or None if it will call Channel.reply later.
Handler = Callable[[Request], Message | None]


def unexpected(request: Request) -> RequestError:
    return RequestError("refused", f"this process does not serve '{type_name(type(request.body))}'")


def reply_for(error: Exception, what: str) -> Error:
    if isinstance(error, RequestError):
        return error.reply
    _log.error("%s failed", what, exc_info=error)
    return Error("failed", f"{type(error).__name__}: {error}")


class Channel:
    """Sends requests, and serves the peer's requests once each while it is polled."""

    def __init__(self, endpoint: str, handler: Handler) -> None:
        self._handler = handler
        self._incarnation = secrets.token_hex(8)
        self._peer_incarnation: str | None = None
        self._last_sent = 0
        self._last_served = 0
        self._awaited: dict[int, Message | None] = {}
        self._serving: set[int] = set()
        self._replies: OrderedDict[int, tuple[list[bytes], int]] = OrderedDict()
        context: zmq.SyncContext = zmq.Context.instance()
        self._socket = context.socket(zmq.DEALER)
        self._socket.linger = _LINGER_MS
        self._socket.maxmsgsize = MAX_FRAME_BYTES
        self._socket.hwm = _MAX_QUEUED_MESSAGES
        self._socket.connect(endpoint)

    def close(self) -> None:
        self._socket.close()

    def call(self, body: Message, also_serve: Sequence["Channel"] = ()) -> Message:
        """The peer holds the deadline: it answers with an error or ends this process."""
        reply = self.wait(self.send(body), also_serve)
        assert reply is not None
        return reply

    def send(self, body: Message) -> int:
        """Returns the request's id, for `wait`."""
        self._last_sent += 1
        self._awaited[self._last_sent] = None
        try:
            self._socket.send_multipart(encode(Envelope(self._incarnation, body, id=self._last_sent)))
        except OversizeMessageError as error:
            self._awaited[self._last_sent] = Error("failed", str(error))
        return self._last_sent

    def wait(
        self, request_id: int, also_serve: Sequence["Channel"] = (), seconds: float = inf
    ) -> Message | None:
        """The reply, or None once nothing at all has arrived for that long."""
        channels = {channel._socket: channel for channel in (self, *also_serve)}
        poller = zmq.Poller()
        for socket in channels:
            poller.register(socket, zmq.POLLIN)
        while self._awaited[request_id] is None:
            if not (readable := poller.poll(None if seconds == inf else round(seconds * 1000))):
                return None
            for socket, _ in readable:
                channels[socket]._receive()
        return self._awaited.pop(request_id)

    def notify(self, body: Message) -> None:
        self._socket.send_multipart(encode(Envelope(self._incarnation, body)))

    def idle(self, descriptors: Sequence[int], seconds: float) -> None:
        """Returns once a message has arrived, one of the descriptors can be read, or the time is up."""
        zmq.select([self._socket, *descriptors], [], [], None if seconds == inf else seconds)

    def fileno(self) -> int:
        """For an event loop. It signals edges only, so `poll` must also follow whatever is sent."""
        return self._socket.fileno()

    def poll(self) -> None:
        """Serves all that has arrived."""
        while self._socket.poll(0):
            self._receive()

    def reply(self, request_id: int, body: Message) -> None:
        try:
            frames = encode(Envelope(self._incarnation, body, reply_to=request_id))
        except OversizeMessageError as error:
            frames = encode(Envelope(self._incarnation, Error("failed", str(error)), reply_to=request_id))
        self._serving.discard(request_id)
        self._remember(request_id, frames)
        self._socket.send_multipart(frames)

    def _remember(self, request_id: int, frames: list[bytes]) -> None:
        if (size := sum(map(len, frames))) <= _REMEMBERED_BYTES:
            self._replies[request_id] = frames, size
        while (
            len(self._replies) > _REMEMBERED_REPLIES
            or sum(kept for _, kept in self._replies.values()) > _REMEMBERED_BYTES
        ):
            self._replies.popitem(last=False)

    def _receive(self) -> None:
        try:
            envelope = decode(self._socket.recv_multipart())
        except MalformedMessageError as error:
            self._send_error(error.request_id, Error("malformed", str(error)))
            return
        self._peer_incarnation = self._peer_incarnation or envelope.incarnation
        if envelope.incarnation != self._peer_incarnation:
            return
        if envelope.id is not None:
            self._serve(Request(envelope.id, envelope.body))
        elif envelope.reply_to in self._awaited:
            self._awaited[envelope.reply_to] = envelope.body
        elif isinstance(envelope.body, Error):
            _log.error("the peer rejected a message: %s", envelope.body.message)

    def _serve(self, request: Request) -> None:
        if request.id <= self._last_served:
            self._answer_again(request.id)
            return
        self._last_served = request.id
        if len(self._serving) == _MAX_UNANSWERED:
            self._send_error(request.id, Error("refused", f"{_MAX_UNANSWERED} requests await an answer"))
            return
        self._serving.add(request.id)
        try:
            reply = self._handler(request)
        except Exception as error:
            reply = reply_for(error, type_name(type(request.body)))
        if reply is not None:
            self.reply(request.id, reply)

    def _answer_again(self, request_id: int) -> None:
        if request_id in self._replies:
            self._socket.send_multipart(self._replies[request_id][0])
        elif request_id not in self._serving:
            self._send_error(request_id, Error("refused", f"request {request_id} is too old to repeat"))

    def _send_error(self, request_id: int | None, error: Error) -> None:
        self._socket.send_multipart(encode(Envelope(self._incarnation, error, reply_to=request_id)))
