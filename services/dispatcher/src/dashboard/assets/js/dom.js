// Views describe elements, and `render` changes the page to match. Elements are kept from one render to
// the next, and focus, selection and scrolling with them. A string only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";
const descriptions = new WeakMap();

/**
 * Describes an element: `h("a.button.primary", { href }, "text")`. Properties are attributes, except for
 * `key` (its identity among its siblings), `onEVENT`, `value`, and `vars` (CSS custom properties).
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const props = isProps(rest[0]) ? rest.shift() : {};
  const className = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Description(tag, { ...props, class: className }, flatten(rest));
}

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

const isProps = (value) => value?.constructor === Object;

const flatten = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Description ? child : String(child)));

/** Makes `parent` hold `content`. */
export function render(parent, ...content) {
  const focused = document.activeElement;
  const ancestors = [];
  for (let node = focused; parent.contains(node); node = node.parentNode) ancestors.push(node);
  updateChildren(parent, flatten(content));
  if (ancestors.length === 0 || document.activeElement === focused) return;
  // The focused element was moved or is gone. In that case, tabbing goes on from where it was.
  const heir = ancestors.find((node) => node.isConnected);
  if (heir !== focused && !heir.hasAttribute("tabindex")) heir.tabIndex = -1;
  heir.focus({ preventScroll: true });
}

const identity = (child) =>
  child instanceof Description ? `${child.tag} ${child.props.key ?? child.props.class?.split(" ")[0]}` : "#text";

function updateChildren(parent, children) {
  const spare = Map.groupBy([...parent.childNodes], (node) => identity(descriptions.get(node)));
  const nodes = children.map((child) => spare.get(identity(child))?.shift() ?? create(parent, child));
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  let place = parent.firstChild;
  nodes.forEach((node, index) => {
    update(node, children[index]);
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  });
}

function create(parent, child) {
  if (typeof child === "string") return document.createTextNode(child);
  return document.createElementNS(child.tag === "svg" ? SVG : parent.namespaceURI, child.tag);
}

function update(node, child) {
  if (typeof child === "string") {
    if (node.data !== child) node.data = child;
    return;
  }
  const before = descriptions.get(node);
  if (before === child) return;
  descriptions.set(node, child);
  // First, because a select takes its value only once it has the option.
  updateChildren(node, child.children);
  for (const name of Object.keys({ ...before?.props, ...child.props })) {
    if (before?.props[name] !== child.props[name]) setProperty(node, name, child.props[name]);
  }
}

function setProperty(element, name, value) {
  if (name === "key") return;
  if (name.startsWith("on")) element[name] = value ?? null;
  else if (name === "value") element.value = value ?? "";
  else if (name === "vars")
    Object.entries(value ?? {}).forEach(([key, to]) => element.style.setProperty(`--${key}`, to));
  else if (value === false || value === null || value === undefined) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}
