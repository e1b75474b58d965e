// Sections of tiles, of which only those in view exist.

const GAP = 8;
const HEADING = 38;

class TileGrid {
  constructor(element, { onOpen, onName }) {
    Object.assign(this, { element, tiles: element.firstElementChild, onOpen, onName });
    this.show({ kind: "", sections: [] });
    element.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.layOut()).observe(element);
  }

  show({ kind, sections, proposal }) {
    Object.assign(this, { kind, proposal, focus: 0, marked: new Set(), epoch: state.epoch });
    Object.assign(this, { seen: new Set(), seenAt: 0 });
    this.sections = sections.filter((section) => section.images.length);
    this.images = this.sections.flatMap((section) => section.images);
    this.element.className = kind;
    this.element.scrollTop = 0;
    this.layOut();
  }

  // The columns, and the side of a tile. Images that are judged one by one are larger.
  measure(kind = this.kind) {
    const width = Math.max(100, this.element.clientWidth - GAP);
    const columns = Math.max(2, Math.floor(width / (["teaching", "checks"].includes(kind) ? 210 : 118)));
    return { columns, step: Math.floor((width + GAP) / columns) };
  }

  // How many tiles can be seen at once. Nobody should confirm an image that is off the screen.
  get capacity() {
    const { columns, step } = this.measure("proposal");
    return Math.min(60, columns * Math.max(1, Math.floor((this.element.clientHeight + GAP) / step)));
  }

  layOut() {
    Object.assign(this, this.measure());
    let [top, first] = [0, 0];
    this.places = this.sections.map((section) => {
      const place = { section, first, top: top + (section.title ? HEADING : 0) };
      top = place.top + this.step * Math.ceil(section.images.length / this.columns);
      first += section.images.length;
      return place;
    });
    this.tiles.style.height = `${Math.max(0, top - GAP)}px`;
    this.tiles.replaceChildren();
    this.drawn = new Map();
    this.draw();
  }

  placeOf(index) {
    return this.places.findLast((place) => place.first <= index);
  }

  topOf(index) {
    const place = this.placeOf(index);
    return place.top + this.step * Math.floor((index - place.first) / this.columns);
  }

  isInView(index) {
    const middle = this.topOf(index) + this.step / 2 - this.element.scrollTop;
    return middle > 0 && middle < this.element.clientHeight;
  }

  // Whether all tiles in view have had their pictures for so long. It notes them as `seen`.
  hasBeenShownFor(milliseconds) {
    let isComplete = document.visibilityState === "visible";
    for (const [index, tile] of this.drawn) {
      if (typeof index !== "number" || this.seen.has(index) || !this.isInView(index)) continue;
      const picture = tile.firstChild;
      isComplete &&= picture.complete;
      if (!isComplete || !picture.naturalWidth) continue;
      this.seen.add(index);
      this.seenAt = performance.now();
    }
    return isComplete && performance.now() - this.seenAt >= milliseconds;
  }

  draw() {
    const [from, to] = [this.element.scrollTop, this.element.scrollTop + this.element.clientHeight];
    const wanted = new Map();
    for (const place of this.places) {
      const row = (y) => Math.floor((y - place.top) / this.step) * this.columns;
      const end = Math.min(place.section.images.length, row(to) + 2 * this.columns);
      const start = Math.max(0, row(from) - this.columns);
      if (start < end && place.section.title) wanted.set(place, () => this.addHeading(place));
      for (let k = start; k < end; k++) wanted.set(place.first + k, () => this.addTile(place, k));
    }
    for (const [key, element] of this.drawn) {
      if (wanted.has(key)) continue;
      element.querySelector("img")?.removeAttribute("src"); // That ends its request.
      element.remove();
      this.drawn.delete(key);
    }
    for (const [key, make] of wanted) {
      if (!this.drawn.has(key)) this.drawn.set(key, make());
      if (typeof key === "number") this.update(this.drawn.get(key), key);
    }
    this.element.setAttribute("aria-activedescendant", `tile-${this.focus}`);
  }

  addHeading(place) {
    const heading = add(this.tiles, "div", { className: "heading", textContent: place.section.title });
    Object.assign(heading.style, { top: `${place.top - HEADING}px`, height: `${HEADING}px` });
    if (this.kind !== "groups") return heading;
    const onclick = () => {
      this.marked.clear();
      this.moveTo(place.first);
      this.onName();
    };
    add(heading, "button", { textContent: "Name this group", tabIndex: -1, onclick });
    return heading;
  }

  addTile(place, k) {
    const [index, image, side] = [place.first + k, place.section.images[k], this.step - GAP];
    const tile = add(this.tiles, "div", { className: "tile", id: `tile-${index}`, role: "option" });
    const [left, top] = [this.step * (k % this.columns), this.topOf(index)];
    Object.assign(tile.style, { left: `${left}px`, top: `${top}px`, width: `${side}px`, height: `${side}px` });
    tile.dataset.image = image;
    const pixels = side * devicePixelRatio > 256 ? 512 : 256;
    const picture = add(tile, "img", { src: address(`picture/${image}`, { side: pixels, epoch: this.epoch }), alt: `Image ${image + 1}` });
    const note = add(tile, "span", { className: "note", textContent: place.section.notes?.[k] ?? "" });
    picture.onerror = () => (note.textContent ||= "Its file cannot be read");
    add(tile, "span", { className: "label" });
    tile.onclick = (event) => {
      const [low, high] = event.shiftKey ? [this.focus, index].sort((a, b) => a - b) : [];
      for (let other = low; other <= high; other++) this.marked.add(other);
      this.focus = index;
      if (event.shiftKey) this.draw();
      else this.toggle();
    };
    tile.ondblclick = () => this.onOpen();
    return tile;
  }

  update(tile, index) {
    const [label, , isExcluded, isConfirmed] = entryOf(this.images[index]);
    tile.classList.toggle("focused", index === this.focus);
    tile.classList.toggle("excluded", isExcluded);
    tile.ariaSelected = this.marked.has(index);
    tile.lastChild.textContent = isExcluded ? "Excluded" : label.replaceAll(";", " + ") + (isConfirmed ? " ✓" : "");
    tile.style.setProperty("--hue", hueOf(label.split(";")[0]));
  }

  toggle() {
    if (this.images.length && !this.marked.delete(this.focus)) this.marked.add(this.focus);
    this.draw();
  }

  // The indices of the section that has the focus.
  get section() {
    const place = this.placeOf(this.focus);
    return place ? place.section.images.map((_, k) => place.first + k) : [];
  }

  mark(indices) {
    this.marked = new Set(indices);
    this.draw();
  }

  moveTo(index) {
    if (!this.images.length) return;
    this.focus = Math.max(0, Math.min(this.images.length - 1, index));
    const [top, { scrollTop, clientHeight }] = [this.topOf(this.focus), this.element];
    this.element.scrollTop = Math.min(top - HEADING, Math.max(scrollTop, top + this.step - GAP - clientHeight));
    this.draw();
  }
}
