"""RFC 3161 timestamps: an authority's signed word that a digest existed at some time."""

from collections.abc import Sequence
from datetime import datetime

import httpx
from anyio.from_thread import start_blocking_portal
from asn1crypto import cms, tsp
from cryptography.x509 import Certificate
from rfc3161_client import (
    HashAlgorithm,
    TimestampRequestBuilder,
    TimeStampResponse,
    VerificationError,
    VerifierBuilder,
    decode_timestamp_response,
)

from sif.detection.records import Seal
from sif.errors import InputError, first_line
from sif.network import checked_url, plain_client, post, public_url

SECONDS = 60


class BadTimestampError(InputError):
    """A reply that does not date this seal."""


def request_timestamp(url: str, seal: Seal) -> bytes:
    """The authority's reply, as it came. It is sent the digest and nothing else."""
    address = checked_url(url)
    request = TimestampRequestBuilder().data(seal.statement()).hash_algorithm(HashAlgorithm.SHA256).build()
    headers = {"content-type": "application/timestamp-query"}
    try:
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(plain_client(address)) as client:
            response = portal.call(post, client, address, request.as_bytes(), headers, SECONDS)
        if response.status != 200:
            raise BadTimestampError(f"HTTP {response.status}")
        stamped_time(response.body, seal)
        if _decoded(response.body).tst_info.nonce != request.nonce:
            raise BadTimestampError("it answers another request")
    except (httpx.TransportError, BadTimestampError) as error:
        raise InputError(f"{public_url(address)} gave no timestamp ({first_line(error)}): check --tsa.") from None
    return response.body


def stamped_time(reply: bytes, seal: Seal, roots: Sequence[Certificate] = ()) -> datetime:
    """When the reply says that the seal existed. Its signature is checked only if there are `roots` to trust."""
    try:
        response = _decoded(reply)
        if response.tst_info.message_imprint.message.hex() != seal.digest:
            raise BadTimestampError("it is for another digest")
        if roots:
            VerifierBuilder(roots=list(roots)).build().verify(response, bytes.fromhex(seal.digest))
        return response.tst_info.gen_time
    except VerificationError as error:
        raise BadTimestampError(f"its signature does not hold: {first_line(error)}") from None
    except (ValueError, TypeError, KeyError):
        raise BadTimestampError("it is not a granted RFC 3161 reply") from None


def _decoded(reply: bytes) -> TimeStampResponse:
    """The verifier takes strict DER alone, in which a set is sorted. Many authorities list certificates in chain order.

    Those lie outside the signature, so they can be sorted here. Revocation lists and attribute certificates, which
    the verifier does not read, are left out.
    """
    response = tsp.TimeStampResp.load(reply)
    signed = response["time_stamp_token"]["content"]
    certificates = {each.dump() for each in signed["certificates"] if each.name == "certificate"}
    signed["certificates"] = cms.CertificateSet(contents=b"".join(sorted(certificates)), implicit=0)
    signed["crls"] = None
    return decode_timestamp_response(response.dump())
