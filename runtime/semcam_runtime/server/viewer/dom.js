// DOM helpers. User-supplied names enter the page only as text nodes.

import { STATUS_LABELS } from "./format.js";

export const cloneTemplate = (id) => document.getElementById(id).content.cloneNode(true);

export function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

export function showStatus(element, status) {
  element.dataset.status = status;
  element.textContent = STATUS_LABELS[status];
}
