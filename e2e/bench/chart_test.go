//go:build bench

package bench

import (
	"cmp"
	"fmt"
	"html"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/e2e/harness"
)

// renderChart draws the throughput of cases as SVG: a bar for the median and a line for the interquartile range.
func renderChart(rows []*row, cases ...string) string {
	const width, labels, bars, line = 760, 230, 440, 24
	top := 1.0
	for _, r := range rows {
		_, high := r.throughput().quartiles()
		top = max(top, high)
	}
	x := func(throughput float64) float64 { return labels + bars*throughput/top }

	var svg strings.Builder
	y := 0
	for _, name := range cases {
		y += line * 3 / 2
		fmt.Fprintf(&svg, `<text x="16" y="%d" font-weight="bold">%s: requests a second</text>`+"\n", y, html.EscapeString(name))
		shown := slices.DeleteFunc(slices.Clone(rows), func(r *row) bool { return r.workload.name != name })
		slices.SortFunc(shown, func(a, b *row) int { return cmp.Compare(b.throughput().median(), a.throughput().median()) })
		for _, r := range shown {
			y += line
			label, colour := r.formatLegend()
			s := r.throughput()
			low, high := s.quartiles()
			fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labels-8, y, html.EscapeString(label))
			fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/>`, labels, y-13, x(s.median())-labels, colour)
			fmt.Fprintf(&svg, `<path d="M%.1f %dH%.1f" stroke="#1f2328"/>`, x(low), y-5, x(high))
			fmt.Fprintf(&svg, `<text x="%.1f" y="%d">%s</text>`+"\n", x(high)+6, y, formatInteger(s.median()))
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#1f2328" role="img">
<title>Throughput of idemgate and its peers behind Envoy</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, width, y+line, svg.String())
}

func (r *row) formatLegend() (label, colour string) {
	switch c := r.variant; {
	case c.host == harness.Module:
		return "idemgate " + strings.ToLower(c.name), "#2f81f7"
	case c.host == harness.ExtProc:
		return "idemgate " + c.name, "#9cc6ff"
	case c.store != nil:
		return c.name, "#e5a04b"
	}
	return r.variant.name, "#c4cbd3"
}
