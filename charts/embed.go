// Package charts embeds the policy chart, whose templates the controller renders.
package charts

import "embed"

// Policy holds the chart in the directory idemgate-policy.
//
//go:embed idemgate-policy/Chart.yaml idemgate-policy/values.yaml idemgate-policy/values.schema.json all:idemgate-policy/templates
var Policy embed.FS
