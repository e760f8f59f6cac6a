// Package conformance runs Gateway API's conformance suite, unmodified. The suite's own flags configure
// it; `./dev conformance` passes them.
package conformance

import (
	"testing"

	"sigs.k8s.io/gateway-api/conformance"
)

func TestConformance(t *testing.T) {
	conformance.RunConformance(t)
}
