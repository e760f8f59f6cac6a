// The OpenTelemetry Collector's own OTLP receiver, which prints each batch that it accepts as a line of JSON.
//
//	otlp-receiver GRPC-ADDRESS HTTP-ADDRESS
package main

import (
	"context"
	"errors"
	"log"
	"os"

	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
)

// Unlike fmt's, a logger's lines are never interleaved.
var out = log.New(os.Stdout, "", 0)

func printer[Batch any](marshal func(Batch) ([]byte, error)) func(context.Context, Batch) error {
	return func(_ context.Context, batch Batch) error {
		line, err := marshal(batch)
		out.Print(string(line))
		return err
	}
}

func must[Value any](value Value, err error) Value {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: otlp-receiver GRPC-ADDRESS HTTP-ADDRESS")
	}
	ctx, factory := context.Background(), otlpreceiver.NewFactory()
	config, settings := factory.CreateDefaultConfig(), receivertest.NewNopSettings(factory.Type())
	protocols := map[string]any{"protocols::grpc::endpoint": os.Args[1], "protocols::http::endpoint": os.Args[2]}
	unreadable := confmap.NewFromStringMap(protocols).Unmarshal(config)

	// One configuration gives one receiver, which each call adds a signal to.
	traces := must(consumer.NewTraces(printer((&ptrace.JSONMarshaler{}).MarshalTraces)))
	metrics := must(consumer.NewMetrics(printer((&pmetric.JSONMarshaler{}).MarshalMetrics)))
	logs := must(consumer.NewLogs(printer((&plog.JSONMarshaler{}).MarshalLogs)))
	must(factory.CreateTraces(ctx, settings, config, traces))
	must(factory.CreateMetrics(ctx, settings, config, metrics))
	receiver := must(factory.CreateLogs(ctx, settings, config, logs))
	if err := errors.Join(unreadable, receiver.Start(ctx, componenttest.NewNopHost())); err != nil {
		log.Fatal(err)
	}
	log.Print("listening")
	select {}
}
