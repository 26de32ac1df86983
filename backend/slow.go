package backend

import "context"

type patienceKey struct{}

// WithPatience marks the requests of a caller that has no database to turn to. They
// ignore [Backend.Timeout], and wait until ctx ends or the application's own client
// would give up.
func WithPatience(ctx context.Context) context.Context {
	return context.WithValue(ctx, patienceKey{}, true)
}

// Patient reports whether ctx comes from [WithPatience].
func Patient(ctx context.Context) bool { return ctx.Value(patienceKey{}) != nil }

// LateError is for an op that was sent, and not answered within [Backend.Timeout].
// The answer may still come, which spares the caller from sending the op again.
type LateError struct {
	Err error

	// Outcome waits until the op has been answered, the backend has given up on it,
	// or ctx ends. It returns nil only if the op was applied.
	Outcome func(ctx context.Context) error
}

func (e *LateError) Error() string { return e.Err.Error() }
func (e *LateError) Unwrap() error { return e.Err }
