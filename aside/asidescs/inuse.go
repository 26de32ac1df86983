package asidescs

import (
	"context"
	"sync"
)

// tokensInUse has the tokens whose sessions this process's running requests have
// loaded. Such a token is not new, even if the server has lost its tombstone.
type tokensInUse struct {
	mu       sync.Mutex
	requests map[string]int
}

// add keeps token until ctx ends. A context that cannot end would keep it for ever,
// so that caller relies on the tombstone alone.
func (t *tokensInUse) add(ctx context.Context, token string) {
	if ctx.Done() == nil {
		return
	}
	t.count(token, 1)
	context.AfterFunc(ctx, func() { t.count(token, -1) })
}

func (t *tokensInUse) count(token string, change int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.requests[token] += change
	if t.requests[token] == 0 {
		delete(t.requests, token)
	}
}

func (t *tokensInUse) has(token string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.requests[token] > 0
}
