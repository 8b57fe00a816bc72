package module

// #include "abi.h"
import "C"

import "sync"

// waker schedules a call for a stream on its worker. Its scheduler is created on first use, since most
// replays never wait.
type waker struct {
	mu        sync.Mutex
	scheduler C.envoy_scheduler
	// isPending says that a Wake came before there was a scheduler.
	isPending bool
}

// Wake implements filter.Host.
func (w *waker) Wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.commit()
}

func (w *waker) commit() {
	if w.isPending = w.scheduler == 0; !w.isPending {
		C.envoy_dynamic_module_callback_http_filter_scheduler_commit(w.scheduler, 0)
	}
}

// arm and disarm run on the worker, which alone changes scheduler.
func (w *waker) arm(envoy C.envoy_filter) {
	if w.scheduler != 0 {
		return
	}
	scheduler := C.envoy_dynamic_module_callback_http_filter_scheduler_new(envoy)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.scheduler = scheduler
	if w.isPending {
		w.commit()
	}
}

func (w *waker) disarm() {
	scheduler := w.scheduler
	if scheduler == 0 {
		return
	}
	w.mu.Lock()
	w.scheduler = 0
	w.mu.Unlock()
	C.envoy_dynamic_module_callback_http_filter_scheduler_delete(scheduler)
}
