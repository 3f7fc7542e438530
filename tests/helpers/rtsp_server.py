"""GStreamer's RTSP server, for the system's Python. Arguments: a port, a user and a password."""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

SOURCE_PIPELINE = (
    "videotestsrc is-live=true pattern=snow ! video/x-raw,width=64,height=48,framerate=25/1,"
    "format=I420 ! x264enc tune=zerolatency key-int-max=10 ! rtph264pay name=pay0"
)

Gst.init(None)
port, user, password = sys.argv[1:]
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
token = GstRtspServer.RTSPToken()
permissions = GstRtspServer.RTSPPermissions()
token.set_string("media.factory.role", "user")
for permission in ("access", "construct"):
    permissions.add_permission_for_role("user", f"media.factory.{permission}", True)
auth = GstRtspServer.RTSPAuth()
auth.add_basic(GstRtspServer.RTSPAuth.make_basic(user, password), token)
server.set_auth(auth)

source_factory = GstRtspServer.RTSPMediaFactory()
record_factory = GstRtspServer.RTSPMediaFactory()
source_factory.set_launch(f"( {SOURCE_PIPELINE} )")
record_factory.set_transport_mode(GstRtspServer.RTSPTransportMode.RECORD)
record_factory.set_launch(
    "( rtph264depay name=depay0 ! video/x-h264,stream-format=byte-stream ! fdsink )"
)
for path, factory in (("/scope", source_factory), ("/inbox", record_factory)):
    factory.set_permissions(permissions)
    server.get_mount_points().add_factory(path, factory)
server.attach(None)
print("ready", file=sys.stderr, flush=True)
GLib.MainLoop().run()
