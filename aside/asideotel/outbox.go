package asideotel

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/metric"

	"github.com/bestby-go/bestby/aside/outbox"
)

// ObserveOutbox reports an outbox's Stats, until the result is unregistered. Every
// metric has the attribute bestby.outbox.name, which is name.
//
//	bestby.outbox.lag             seconds since the last complete pass began
//	bestby.outbox.passes          complete passes through the table
//	bestby.outbox.errors          passes in which the database or an invalidation failed
//	bestby.outbox.row.delivered   rows whose key was invalidated
//	bestby.outbox.row.unreadable  rows that were dropped because they make no key
//	bestby.outbox.row.unknown     rows that wait now for a rule that this process lacks
func ObserveOutbox(meters metric.MeterProvider, name string, box *outbox.Outbox) (metric.Registration, error) {
	if meters == nil || box == nil {
		return nil, errors.New("asideotel: the provider or the outbox is nil")
	}
	meter := meters.Meter(scope)
	lag, errLag := meter.Float64ObservableGauge("bestby.outbox.lag",
		metric.WithUnit("s"), metric.WithDescription("Time since the last complete pass began."))
	passes, errPasses := meter.Int64ObservableCounter("bestby.outbox.passes",
		metric.WithUnit("{pass}"), metric.WithDescription("Complete passes through the table."))
	failures, errFailures := meter.Int64ObservableCounter("bestby.outbox.errors",
		metric.WithUnit("{error}"), metric.WithDescription("Passes that failed."))
	delivered, errDelivered := meter.Int64ObservableCounter("bestby.outbox.row.delivered",
		metric.WithUnit("{row}"), metric.WithDescription("Rows whose key was invalidated."))
	unreadable, errUnreadable := meter.Int64ObservableCounter("bestby.outbox.row.unreadable",
		metric.WithUnit("{row}"), metric.WithDescription("Rows dropped because they make no key."))
	unknown, errUnknown := meter.Int64ObservableGauge("bestby.outbox.row.unknown",
		metric.WithUnit("{row}"), metric.WithDescription("Rows that wait for a rule that this process lacks."))
	if err := errors.Join(errLag, errPasses, errFailures, errDelivered, errUnreadable, errUnknown); err != nil {
		return nil, err
	}
	label := metric.WithAttributes(outboxNameKey.String(name))
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		stats := box.Stats()
		o.ObserveFloat64(lag, stats.Lag.Seconds(), label)
		o.ObserveInt64(passes, int64(stats.Passes), label)
		o.ObserveInt64(failures, int64(stats.Errors), label)
		o.ObserveInt64(delivered, int64(stats.Delivered), label)
		o.ObserveInt64(unreadable, int64(stats.Unreadable), label)
		o.ObserveInt64(unknown, int64(stats.Unknown), label)
		return nil
	}, lag, passes, failures, delivered, unreadable, unknown)
}
