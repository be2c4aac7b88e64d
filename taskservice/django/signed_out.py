"""The answers to a visitor of the dashboard whose login has ended, or who has none."""

from typing import Any
from urllib.parse import quote

from django.conf import settings
from django.contrib.auth.views import redirect_to_login
from django.http import HttpResponse
from django.urls import NoReverseMatch, reverse
from django.utils.html import format_html, format_html_join

_KEPT_FORM = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>You are signed out · taskservice</title>
<h1>You are signed out</h1>
<p>Nothing was changed, and this page keeps what you sent.</p>
<form method="post" action="{}">{}
<p><a href="{}" target="_blank">Log in, in a new tab</a>. Then come back here.</p>
<button>Send it again</button>
</form>
"""
_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; form-action 'self'; frame-ancestors 'none'",
    "referrer-policy": "same-origin",
}


def ask_to_log_in(request: Any, page: str) -> Any:
    if request.method == "POST":
        return _keep_form(request, page)
    if "x-refresh" in request.headers:  # a script would follow a redirect, and get the login page with a 200
        return HttpResponse("You are signed out.", status=401, content_type="text/plain", headers=_HEADERS)
    return redirect_to_login(request.get_full_path(), _login_url())


def _keep_form(request: Any, page: str) -> Any:
    """The login page would lose the fields, and lead back with a GET. The browser keeps them, so nothing is stored."""
    # Nothing is stored or destroyed on the strength of an earlier login: the form or question is shown again.
    fields = {name: value for name, value in request.POST.items() if name != "confirmed"}
    if page == "new":
        fields["edit"] = "yes"
    inputs = format_html_join("", '<input type="hidden" name="{}" value="{}">', fields.items())
    login = redirect_to_login(quote(request.path.removesuffix(page)), _login_url()).url
    return HttpResponse(format_html(_KEPT_FORM, request.get_full_path(), inputs, login), status=401, headers=_HEADERS)


def _login_url() -> Any:
    try:
        return reverse("admin:login")
    except NoReverseMatch:
        return settings.LOGIN_URL
