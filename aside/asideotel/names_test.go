package asideotel_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	traceapi "go.opentelemetry.io/otel/trace"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/aside/asideotel"
	"github.com/bestby-go/bestby/backend/memory"
	"github.com/bestby-go/bestby/ttl"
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
		span := tracetest.SpanStubFromReadOnlySpan(spans.Ended()[0])
		if !slices.Contains(span.Attributes, attribute.String("error.type", want)) {
			t.Errorf("the span has %v, want error.type %s", span.Attributes, want)
		}
		if status := (trace.Status{Code: codes.Error, Description: want}); span.Status != status {
			t.Errorf("the span has the status %v, want %v", span.Status, status)
		}
		if got := fmt.Sprint(span.Attributes, span.Events); strings.Contains(got, "secret") {
			t.Errorf("the span has %s, want nothing of the error's text", got)
		}
	}
}

func TestALoaderCanAddItsErrorToTheSpan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spans := tracetest.NewSpanRecorder()
		observer, _ := asideotel.New(metric.NewMeterProvider(), trace.NewTracerProvider(trace.WithSpanProcessor(spans)))
		b, _ := memory.New()
		defer b.Close()
		c, _ := aside.NewCache(b, aside.CacheOptions[string, int]{
			Name: "row", TTL: ttl.Hot(), Observer: observer,
			Loader: func(ctx context.Context, _ string) (int, error) {
				err := errors.New("no such table")
				traceapi.SpanFromContext(ctx).RecordError(err)
				return 0, err
			},
		})
		defer c.Close(t.Context())

		_, _ = c.Load(t.Context(), "a")
		synctest.Wait()
		if got := fmt.Sprint(spans.Ended()[0].Events()[0].Attributes); !strings.Contains(got, "no such table") {
			t.Errorf("the span's event has %s, want the text that the loader recorded", got)
		}
	})
}
