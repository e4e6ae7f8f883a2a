"""A program's emails on Celery with django-anymail. `app` is the intake; `celery worker` runs `celery`."""

import functools
import os
import uuid

import msgspec
from celery import Celery
from django.conf import settings
from django.core.mail import EmailMultiAlternatives, get_connection
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

settings.configure(
    EMAIL_BACKEND="anymail.backends.resend.EmailBackend",
    ANYMAIL={"RESEND_API_KEY": "benchmark", "RESEND_API_URL": os.environ["PEER_PROVIDER_URL"]},
)
celery = Celery(broker=os.environ["PEER_STORE_URL"])
celery.conf.update(task_acks_late=True, task_ignore_result=True, broker_pool_limit=40)


@functools.cache
def _connection() -> object:
    """Left open, so that emails share its HTTP session."""
    connection = get_connection()
    connection.open()
    return connection


@celery.task(name="email")
def email(body: dict) -> None:
    message = EmailMultiAlternatives(
        body["subject"], body["text"], body["from"], body["to"], connection=_connection()
    )
    message.attach_alternative(body["html"], "text/html")
    message.send()


async def _accept(request: Request) -> JSONResponse:
    await run_in_threadpool(email.delay, msgspec.json.decode(await request.body()))
    return JSONResponse({"id": str(uuid.uuid4())})


app = Starlette(routes=[Route("/emails", _accept, methods=["POST"])])
