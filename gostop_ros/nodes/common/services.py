"""Services whose response is `success` and `message`."""

from collections.abc import Callable
from typing import Any

from gostop_ros.core.errors import GostopError, one_line


def service_callback(handler: Callable[[Any, Any], str]) -> Callable[[Any, Any], Any]:
    """Wrap a handler as the callback of such a service.

    The message is the text that the handler returns, or that of the error that it raises.
    """

    def callback(request: Any, response: Any) -> Any:
        try:
            response.message = handler(request, response)
            response.success = True
        except (GostopError, OSError) as error:
            response.message = one_line(error)
        return response

    return callback
