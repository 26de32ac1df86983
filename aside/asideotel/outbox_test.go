package asideotel_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/aside/asideotel"
	"github.com/bestby-go/bestby/aside/outbox"
)

// downDatabase keeps a real driver out of this module. The shop's tests use real ones.
type downDatabase struct{ driver.Connector }

func (downDatabase) Connect(context.Context) (driver.Conn, error) { return nil, errors.New("down") }

func TestAnOutboxThatCannotPassShowsErrorsAndLag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, reader := sql.OpenDB(downDatabase{}), metric.NewManualReader()
		defer db.Close()
		box, errNew := outbox.New(db, outbox.Options{Dialect: outbox.SQLite},
			outbox.Watch("row", func(context.Context, ...int) error { return nil }, "rows", "id"))
		_, errObserve := asideotel.ObserveOutbox(metric.NewMeterProvider(metric.WithReader(reader)), "main", box)
		if err := errors.Join(errNew, errObserve); err != nil {
			t.Fatal(err)
		}
		_ = box.Drain(t.Context())
		time.Sleep(3 * time.Second)

		want := []string{
			"outbox.errors{bestby.outbox.name=main} 1", "outbox.lag{bestby.outbox.name=main} 3", "outbox.passes{bestby.outbox.name=main} 0",
			"outbox.row.delivered{bestby.outbox.name=main} 0", "outbox.row.unknown{bestby.outbox.name=main} 0", "outbox.row.unreadable{bestby.outbox.name=main} 0",
		}
		if got := collect(t, reader); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestTheFirstSampleOfAnAuditStartsTheCountOfMismatches(t *testing.T) {
	reader := metric.NewManualReader()
	observer, _ := asideotel.New(metric.NewMeterProvider(metric.WithReader(reader)), noop.NewTracerProvider())
	wantAfter := func(event aside.Event, want ...string) {
		t.Helper()
		observer.Count("row", event, 1)
		if got := collect(t, reader); !slices.Equal(got[:2], want) {
			t.Errorf("got %q, want it to begin with %q", got, want)
		}
	}
	wantAfter(aside.EventAudit, "audit.mismatches{bestby.cache.name=row} 0", "audit.samples{bestby.cache.name=row} 1")
	wantAfter(aside.EventMismatch, "audit.mismatches{bestby.cache.name=row} 1", "audit.samples{bestby.cache.name=row} 1")
}
