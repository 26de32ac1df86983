// Package negative says what counts as an absent row, and for how long a Cache
// remembers it, so that requests for rows that do not exist spare the database.
package negative

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"
)

// ErrNotFound reports absence. It is also aside.ErrNotFound.
var ErrNotFound = errors.New("bestby: not found")

// Policy is the part of a Cache's options that deals with absence. The zero
// Policy remembers [ErrNotFound] and sql.ErrNoRows for a minute.
type Policy struct {
	// TTL is how long an absence is remembered, but never longer than the
	// Cache's own TTL. Zero means one minute.
	TTL time.Duration

	// Errors are further sentinels that mean absence, such as
	// gorm.ErrRecordNotFound. One that wraps sql.ErrNoRows, such as pgx's, need
	// not be listed.
	Errors []error

	// Match recognizes further errors that mean absence, where the driver has no
	// sentinel, as with ent.IsNotFound. It is never given nil, and must be safe for
	// concurrent use.
	//
	// The caller of a Cache gets [Policy.Err], and not the loader's error. For Match to
	// be true of that too, list one such error in Errors, as in &ent.NotFoundError{}.
	Match func(error) bool

	// Disabled makes every read of an absent row go to the loader.
	Disabled bool
}

// Validate reports a field that is out of range.
func (p Policy) Validate() error {
	switch {
	case p.TTL < 0:
		return fmt.Errorf("negative: TTL is %v; to remember nothing, set Disabled", p.TTL)
	case slices.Contains(p.Errors, nil):
		return errors.New("negative: Errors holds nil")
	}
	return nil
}

// Lifetime returns how long an absence is remembered at most; 0 if it is not.
func (p Policy) Lifetime() time.Duration {
	if p.Disabled {
		return 0
	}
	return cmp.Or(p.TTL, time.Minute)
}

// IsAbsent reports whether a loader's error means that there is no such row.
func (p Policy) IsAbsent(err error) bool {
	if slices.ContainsFunc(p.sentinels(), func(sentinel error) bool { return errors.Is(err, sentinel) }) {
		return true
	}
	return err != nil && p.Match != nil && p.Match(err)
}

// Err returns the error for an absent row. It matches every sentinel, so that
// callers cannot tell a remembered absence from a loaded one.
func (p Policy) Err() error { return &absence{p.sentinels()} }

func (p Policy) sentinels() []error { return append([]error{ErrNotFound, sql.ErrNoRows}, p.Errors...) }

// absence is the error that [Policy.Err] returns.
type absence struct{ sentinels []error }

func (*absence) Error() string     { return ErrNotFound.Error() }
func (a *absence) Unwrap() []error { return a.sentinels }

// Is matches the sentinels that wrap sql.ErrNoRows, as pgx's does.
func (*absence) Is(target error) bool { return errors.Is(target, sql.ErrNoRows) }
