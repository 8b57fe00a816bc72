// Command bench times canon's fingerprint beside jsontext plus SHA-256, over the JSON files
// in the directory that it is given, or else over generated orders.
package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/canon/internal/sample"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

const (
	method, target = "POST", "/v1/payments"
	jsonType       = "application/json"
	formType       = "application/x-www-form-urlencoded"
	shapeSize      = 100_000
	batchTime      = 300 * time.Microsecond
)

func main() {
	if err := run(os.Stdout, os.Args[1:], 40); err != nil {
		fmt.Fprintln(os.Stderr, "bench-canon:", err)
		os.Exit(1)
	}
}

func run(out io.Writer, dirs []string, rounds int) error {
	bodies, err := load(out, dirs)
	if err != nil {
		return err
	}
	shapes, err := table(out, "shape", sample.Shapes(shapeSize), rounds)
	if err != nil {
		return err
	}
	usual, err := table(out, "body", bodies, rounds)
	if err != nil {
		return err
	}
	if err := compareForms(out, rounds); err != nil {
		return err
	}
	fmt.Fprintf(out, "lowest of any input: whole %.1fx include %.1fx; most allocations: %.0f\n",
		slices.Min(slices.Concat(shapes.ratios[0], usual.ratios[0])), slices.Min(slices.Concat(shapes.ratios[1], usual.ratios[1])),
		max(shapes.allocations, usual.allocations))
	fmt.Fprintf(out, "whole %.1fx include %.1fx\n", geometricMean(usual.ratios[0]), geometricMean(usual.ratios[1]))
	return nil
}

func load(out io.Writer, dirs []string) ([]sample.Body, error) {
	if len(dirs) == 0 {
		return sample.Orders(), nil
	}
	entries, err := os.ReadDir(dirs[0])
	if err != nil {
		return nil, err
	}
	var bodies []sample.Body
	for _, entry := range entries {
		if entry.IsDir() {
			continue
		}
		data, err := os.ReadFile(filepath.Join(dirs[0], entry.Name()))
		if err != nil {
			return nil, err
		}
		// jsontext takes no byte order mark.
		data = bytes.TrimPrefix(data, []byte("\uFEFF"))
		if _, err := new(baseline).canonical(data); err != nil {
			fmt.Fprintf(out, "left out %s, which is not JSON: %v\n", entry.Name(), err)
			continue
		}
		bodies = append(bodies, sample.Body{Name: entry.Name(), JSON: data})
	}
	if len(bodies) == 0 {
		return nil, fmt.Errorf("%s holds no JSON file", dirs[0])
	}
	return bodies, nil
}

type results struct {
	// ratios has jsontext's time over ours, for whole bodies and then for include lists.
	ratios      [2][]float64
	allocations float64
}

func table(out io.Writer, title string, bodies []sample.Body, rounds int) (all results, err error) {
	fmt.Fprintf(out, "%-44s %8s %10s %9s %6s %10s %9s %6s\n", title, "bytes", "whole µs", "jsontext", "", "include µs", "jsontext", "")
	for _, body := range bodies {
		fmt.Fprintf(out, "%-44.44s %8d", body.Name, len(body.JSON))
		for column, pointers := range [][]string{nil, threePointers(body.JSON)} {
			if column == 1 && pointers == nil {
				continue
			}
			runCanon, runBaseline, err := prepare(body.JSON, pointers)
			if err != nil {
				return all, fmt.Errorf("%s: %w", body.Name, err)
			}
			canonTime, baselineTime := measureMinTimes(rounds, runCanon, runBaseline)
			all.ratios[column] = append(all.ratios[column], baselineTime/canonTime)
			all.allocations = max(all.allocations, testing.AllocsPerRun(rounds, runCanon))
			fmt.Fprintf(out, " %10.2f %9.2f %5.1fx", canonTime*1e6, baselineTime*1e6, baselineTime/canonTime)
		}
		fmt.Fprintln(out)
	}
	fmt.Fprintln(out)
	return all, nil
}

// compareForms times the same orders as forms and as JSON.
func compareForms(out io.Writer, rounds int) error {
	m, err := canon.Compile(canon.Options{})
	if err != nil {
		return err
	}
	var ratios []float64
	for _, order := range sample.Orders() {
		form := sample.Form(order.JSON)
		formTime, jsonTime := measureMinTimes(rounds, fingerprinter(m, request(formType, form)), fingerprinter(m, request(jsonType, order.JSON)))
		ratios = append(ratios, formTime/float64(len(form))/(jsonTime/float64(len(order.JSON))))
	}
	fmt.Fprintf(out, "a form costs %.1f to %.1f times as much as JSON, byte for byte\n", slices.Min(ratios), slices.Max(ratios))
	return nil
}

func request(contentType string, body []byte) canon.Request {
	return canon.Request{Method: method, Target: target, Body: body, Headers: httpmsg.Headers{{Name: "content-type", Value: contentType}}}
}

func fingerprinter(m *canon.Map, r canon.Request) func() {
	return func() {
		form, err := m.Canonicalize(r)
		if err != nil {
			panic(err)
		}
		form.Fingerprint()
		form.Release()
	}
}

// prepare checks that both sides give the same bytes. jsontext rounds long numbers, so a
// body that has some is timed under numbers: double.
func prepare(body []byte, pointers []string) (runCanon, runBaseline func(), err error) {
	base, err := newBaseline(pointers)
	if err != nil {
		return nil, nil, err
	}
	expected, err := base.canonical(body)
	if err != nil {
		return nil, nil, err
	}
	runBaseline = func() {
		text, _ := base.canonical(body)
		_ = sha256.Sum256(text)
	}
	for _, numbers := range []string{"exact", "double"} {
		m, err := canon.Compile(canon.Options{Include: pointers, Numbers: numbers})
		if err != nil {
			return nil, nil, err
		}
		form, err := m.Canonicalize(request(jsonType, body))
		if err != nil {
			return nil, nil, err
		}
		same := bytes.Equal(form.Bytes(), expected)
		if form.Release(); same {
			return fingerprinter(m, request(jsonType, body)), runBaseline, nil
		}
	}
	return nil, nil, errors.New("canon and jsontext give different bytes")
}

// measureMinTimes runs short batches of the two in turn and returns each one's best time in seconds,
// which a busy machine disturbs least.
func measureMinTimes(rounds int, runCanon, runBaseline func()) (canonTime, baselineTime float64) {
	batch := func(work func(), calls int) float64 {
		start := time.Now()
		for range calls {
			work()
		}
		return time.Since(start).Seconds() / float64(calls)
	}
	calls := 1 + int(batchTime.Seconds()/min(batch(runBaseline, 1), batch(runBaseline, 1)))
	canonTime, baselineTime = math.Inf(1), math.Inf(1)
	for range rounds {
		canonTime, baselineTime = min(canonTime, batch(runCanon, calls)), min(baselineTime, batch(runBaseline, calls))
	}
	return canonTime, baselineTime
}

func geometricMean(ratios []float64) float64 {
	sum := 0.0
	for _, ratio := range ratios {
		sum += math.Log(ratio)
	}
	return math.Exp(sum / float64(len(ratios)))
}
