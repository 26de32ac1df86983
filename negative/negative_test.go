package negative_test

import (
	"database/sql"
	"errors"
	"testing"

	"github.com/bestby-go/bestby/negative"
)

func TestMatchAddsToTheSentinels(t *testing.T) {
	policy := negative.Policy{Match: func(err error) bool { return err.Error() == "no row" }}
	for err, want := range map[error]bool{errors.New("no row"): true, sql.ErrNoRows: true, sql.ErrConnDone: false, nil: false} {
		if got := policy.IsAbsent(err); got != want {
			t.Errorf("IsAbsent(%v) is %v, want %v", err, got, want)
		}
	}
}
