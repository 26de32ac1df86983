package asideotel_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/aside/asideotel"
)

func TestAFailedLoadHasAnErrorTypeThatQuotesNothing(t *testing.T) {
	for want, cause := range map[string]error{
		"timeout": context.DeadlineExceeded, "canceled": context.Canceled, "overloaded": aside.ErrOverloaded,
		"cycle": aside.ErrCycle, "closed": aside.ErrClosed, "unavailable": aside.ErrUnavailable, "_OTHER": errors.New("secret"),
	} {
		reader, spans := metric.NewManualReader(), tracetest.NewSpanRecorder()
		observer, _ := asideotel.New(metric.NewMeterProvider(metric.WithReader(reader)), trace.NewTracerProvider(trace.WithSpanProcessor(spans)))
		_, end := observer.StartLoad(t.Context(), "row", 1)
		end(fmt.Errorf("key secret: %w", cause))

		labels := "{bestby.cache.name=row,error.type=" + want + "}"
		got := strings.Join(collect(t, reader), "\n")
		if !strings.Contains(got, "load.errors"+labels+" 1") || !strings.Contains(got, "load.duration"+labels) || strings.Contains(got, "secret") {
			t.Errorf("got\n%s\nwant an error and a duration with %s, and no key", got, labels)
		}
		if got := spans.Ended()[0].Attributes(); !slices.Contains(got, attribute.String("error.type", want)) {
			t.Errorf("the span has %v, want error.type %s", got, want)
		}
	}
}
