"""A complete firmware loop: python firmware.py CAMERA HOST PORT KEY_FILE

CAMERA is a device such as /dev/video0, an RTSP URL or a file.
"""

import socket
import sys
import time

import cv2

from semcam import Sensor, read_key

source, host, port, key_file = sys.argv[1:]
camera = cv2.VideoCapture(source)
if not camera.isOpened():
    sys.exit("cannot open the camera")
udp_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
sensor = Sensor(mtu=200, bitrate=4000, key=read_key(key_file))

while (frame := camera.read()[1]) is not None:
    for packet in sensor.push(frame, time.monotonic()):
        udp_socket.sendto(packet, (host, int(port)))
