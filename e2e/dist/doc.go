// Package dist tests what "make dist" builds, outside the checkout.
package dist
