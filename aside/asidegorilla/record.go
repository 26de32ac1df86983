package asidegorilla

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"fmt"
	"math"
	"time"

	"github.com/gorilla/sessions"

	"github.com/bestby-go/bestby/aside"
)

const defaultMaxAge = 24 * 60 * 60 // in seconds, as MaxAge is

// key has the cookie's name, so that one cookie's id is no use in another.
type key struct{ Cookie, ID string }

// record is a session on the server.
type record struct {
	Values  []byte    // in gob
	MaxAge  int       // kept, so that "remember me" outlasts the request that chose it
	Renewed time.Time // when the lifetime last began
}

// lifetime is how long the server keeps a session. A MaxAge of 0 means until the
// browser closes, which the server cannot see.
func lifetime(maxAge int) time.Duration {
	return time.Duration(min(cmp.Or(maxAge, defaultMaxAge), math.MaxInt32)) * time.Second
}

func newRecord(session *sessions.Session, maxAge int) (record, error) {
	var values bytes.Buffer
	if err := gob.NewEncoder(&values).Encode(session.Values); err != nil {
		return record{}, fmt.Errorf("bestby: the session's values: %w", err)
	}
	return record{Values: values.Bytes(), MaxAge: maxAge, Renewed: time.Now().UTC()}, nil
}

// restore fills session, or leaves it untouched if the values are unreadable.
func (r record) restore(session *sessions.Session) error {
	values := map[any]any{}
	if err := gob.NewDecoder(bytes.NewReader(r.Values)).Decode(&values); err != nil {
		return fmt.Errorf("%w: %w", aside.ErrUnreadable, err)
	}
	session.Values, session.Options.MaxAge = values, r.MaxAge
	return nil
}
