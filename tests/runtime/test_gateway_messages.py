"""Parsing of webhook bodies."""

import contextlib
import json
from datetime import datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from semcam import InputError
from semcam_runtime.server.api.gateway_messages import parse_message

json_values = st.recursive(
    st.none() | st.integers() | st.text() | st.datetimes().map(datetime.isoformat),
    lambda children: st.dictionaries(
        st.sampled_from(["uplink_message", "received_at", "time", "imei", "data", "fPort"]),
        children,
    ),
    max_leaves=6,
)


@settings(max_examples=50)
@given(
    st.sampled_from(["application/json", "application/x-www-form-urlencoded"]),
    st.binary() | json_values.map(lambda value: json.dumps(value).encode()),
)
def test_parse_message_any_body_is_parsed_or_refused(content_type, body):
    with contextlib.suppress(InputError):
        assert isinstance(parse_message(content_type, body).packet, bytes)
