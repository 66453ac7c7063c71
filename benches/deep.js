// Makes as many system calls as its argument says, from ten functions deep.

"use strict";

/** @param {number} levels @param {number} calls */
function descend(levels, calls) {
  if (levels > 1) {
    descend(levels - 1, calls);
    return;
  }
  for (let call = 0; call < calls; call++) {
    process.getegid();
  }
}

descend(10, Number(process.argv[2]));
// node frees its heap at its end, and with it the names of the last events.
process.exit(0);
