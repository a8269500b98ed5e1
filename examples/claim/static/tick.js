// A hidden tab's own timers may run only once a minute. A worker's keep their pace.
setInterval(() => postMessage(null), 1000);
