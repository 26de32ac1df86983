package asideotel_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/aside/asideotel"
	"github.com/bestby-go/bestby/backend/memory"
	"github.com/bestby-go/bestby/ttl"
)

func TestMetricsAndSpans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, reader, spans := t.Context(), metric.NewManualReader(), tracetest.NewSpanRecorder()
		tracers := trace.NewTracerProvider(trace.WithSpanProcessor(spans))
		observer, _ := asideotel.New(metric.NewMeterProvider(metric.WithReader(reader)), tracers)
		b, _ := memory.New()
		defer b.Close()
		c, _ := aside.NewCache(b, aside.CacheOptions[string, int]{
			Name: "row", TTL: ttl.For(time.Hour).WithStaleIfError(time.Hour), Local: aside.LocalOptions{Size: 9},
			Observer: observer, Logger: slog.New(slog.DiscardHandler),
		})
		synctest.Wait()
		request, parent := tracers.Tracer("test").Start(ctx, "request")
		read := func(key string, err error) {
			_, _ = c.Get(request, key, func(context.Context, string) (int, error) {
				time.Sleep(time.Second)
				return 1, err
			})
		}
		read("secret", nil)
		read("secret", nil)
		time.Sleep(2 * time.Minute)
		read("secret", nil)
		read("absent", aside.ErrNotFound)
		time.Sleep(time.Hour)
		read("secret", errors.New("down"))
		synctest.Wait() // a load of one second may still be renewing its lease
		b.SetError(errors.New("down"))
		_ = c.Delete(ctx, "secret")
		synctest.Wait()

		want := `backend.errors{bestby.cache.name=row} 2, absences{bestby.cache.name=row} 1, hits{bestby.cache.name=row,bestby.cache.tier=backend} 1, hits{bestby.cache.name=row,bestby.cache.tier=local} 1, ` +
			`invalidations{bestby.cache.name=row} 1, invalidation.lost{bestby.cache.name=row} 0, invalidation.owed{bestby.cache.name=row} 1, loads{bestby.cache.name=row} 3, misses{bestby.cache.name=row} 3, value.stale{bestby.cache.name=row} 1, ` +
			`load.duration{bestby.cache.name=row} 2, load.duration{bestby.cache.name=row,error.type=_OTHER} 1, load.errors{bestby.cache.name=row,error.type=_OTHER} 1`
		for _, unseen := range []string{"timeout", "canceled", "overloaded", "cycle", "closed", "unavailable"} {
			want += ", load.errors{bestby.cache.name=row,error.type=" + unseen + "} 0"
		}
		if got := collect(t, reader); !slices.Equal(got, slices.Sorted(strings.SplitSeq(want, ", "))) {
			t.Errorf("got %q", got)
		}
		b.SetError(nil)
		if err := c.Close(ctx); err != nil || !slices.Contains(collect(t, reader), "invalidation.owed{bestby.cache.name=row} 0") {
			t.Errorf("after Close: %v, %q", err, collect(t, reader))
		}
		ended := spans.Ended()
		if len(ended) != 3 || ended[0].Parent().SpanID() != parent.SpanContext().SpanID() || ended[1].Status().Description != "" || ended[2].Status().Description != "_OTHER" {
			t.Errorf("the spans are %+v", ended)
		}
	})
}

func collect(t *testing.T, reader metric.Reader) (lines []string) {
	var all metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &all); err != nil {
		t.Fatal(err)
	}
	for _, m := range all.ScopeMetrics[0].Metrics {
		if m.Unit == "" || m.Description == "" {
			t.Errorf("%s has the unit %q and the description %q, want both", m.Name, m.Unit, m.Description)
		}
		add := func(labels attribute.Set, value any) {
			lines = append(lines, fmt.Sprintf("%s{%s} %v", strings.TrimPrefix(m.Name, "bestby."), labels.Encoded(attribute.DefaultEncoder()), value))
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				add(point.Attributes, point.Value)
			}
		case metricdata.Gauge[int64]:
			add(data.DataPoints[0].Attributes, data.DataPoints[0].Value)
		case metricdata.Gauge[float64]:
			add(data.DataPoints[0].Attributes, data.DataPoints[0].Value)
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				add(point.Attributes, point.Sum)
			}
		}
	}
	slices.Sort(lines)
	return lines
}
