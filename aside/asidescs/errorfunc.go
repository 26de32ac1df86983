package asidescs

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/bestby-go/bestby/aside"
)

// ErrorFunc is for SessionManager.ErrorFunc. It answers an outage, or a request whose
// context has ended, with 503. For [ErrEnded] it writes nothing, so the request gets its
// page, and no cookie. It logs any other error to slog.Default, and answers with 500.
func ErrorFunc(w http.ResponseWriter, r *http.Request, err error) {
	switch {
	case errors.Is(err, ErrEnded):
		// With an IdleTimeout scs saves on every request, so this is routine: a page
		// was loading while another tab logged in.
	case errors.Is(err, aside.ErrUnavailable), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		http.Error(w, http.StatusText(http.StatusServiceUnavailable), http.StatusServiceUnavailable)
	default:
		slog.ErrorContext(r.Context(), "bestby: a session could not be loaded or saved", "error", err)
		http.Error(w, http.StatusText(http.StatusInternalServerError), http.StatusInternalServerError)
	}
}
