// Brings a part of the page up to date by changing only what differs. A selection, the focus and
// a scroll position survive wherever their text does, so nothing has to be held back for them.

function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName) {
    shown.replaceWith(fresh);
  } else if (shown.nodeType === Node.TEXT_NODE) {
    patchText(shown, fresh.data);
  } else {
    patchAttributes(shown, fresh);
    patchChildren(shown, [...fresh.childNodes]);
  }
}

function patchText(node, text) {
  const old = node.data;
  const shorter = Math.min(old.length, text.length);
  let head = 0;
  while (head < shorter && old[head] === text[head]) head++;
  let tail = 0;
  while (head + tail < shorter && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(head, old.length - head - tail, text.slice(head, text.length - tail));
}

function patchAttributes(shown, fresh) {
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const {name, value} of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}

// A child that is still wanted is kept, even if new rows have pushed it down a list.
function patchChildren(parent, wanted) {
  const left = [...parent.childNodes];
  wanted.forEach((child, index) => {
    const match = left.findIndex(old => old.isEqualNode(child));
    if (match >= 0) {
      left.splice(0, match).forEach(old => old.remove());
      left.shift();
    } else if (left.length && !wanted.slice(index).some(later => later.isEqualNode(left[0]))) {
      patch(left.shift(), child);
    } else {
      parent.insertBefore(child, left[0] ?? null);
    }
  });
  left.forEach(old => old.remove());
}
