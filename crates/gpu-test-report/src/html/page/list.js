// A list box that stays fast at any length, because only the visible rows are in the document.

const ROW_HEIGHT = 58;
/** The greatest height of the scrolled element, in pixels. Browsers cap an element's height. */
const MAX_HEIGHT = 15_000_000;

/** @template Item */
class List {
  /** @type {Item[]} */
  items = [];
  selected = 0;
  rows = el('div', '');
  spacer = el('div', '', this.rows);

  /**
   * @param {HTMLElement} box
   * @param {(item: Item) => HTMLElement} rowOf
   * @param {(item: Item | undefined) => void} onSelect
   */
  constructor(box, rowOf, onSelect) {
    this.box = box;
    this.rowOf = rowOf;
    this.onSelect = onSelect;
    box.append(this.spacer);
    box.onscroll = () => this.draw();
    box.onkeydown = (event) => this.onKey(event);
    new ResizeObserver(() => this.draw()).observe(box);
  }

  /** @param {Item[]} items @param {number} selected */
  show(items, selected) {
    this.items = items;
    this.spacer.style.height = `${Math.min(MAX_HEIGHT, items.length * ROW_HEIGHT)}px`;
    this.select(selected);
  }

  /** @param {number} index */
  select(index) {
    this.selected = Math.max(0, Math.min(index, this.items.length - 1));
    const top = this.selected * ROW_HEIGHT;
    const leastOffset = top + ROW_HEIGHT - this.box.clientHeight;
    const offset = Math.min(top, Math.max(leastOffset, this.box.scrollTop * this.scrollScale()));
    this.box.scrollTop = offset / this.scrollScale();
    this.draw();
    this.onSelect(this.items[this.selected]);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const page = Math.floor(this.box.clientHeight / ROW_HEIGHT);
    /** @type {Record<string, number | undefined>} */
    const moves = {
      ArrowDown: 1, j: 1, PageDown: page, End: Infinity,
      ArrowUp: -1, k: -1, PageUp: -page, Home: -Infinity,
    };
    const move = moves[event.key];
    if (move === undefined || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    this.select(this.selected + move);
  }

  /** How far one pixel of scrolling moves the rows: more than 1 if they exceed `MAX_HEIGHT`. */
  scrollScale() {
    const view = this.box.clientHeight;
    return Math.max(1, (this.items.length * ROW_HEIGHT - view) / (MAX_HEIGHT - view));
  }

  draw() {
    const { scrollTop, clientHeight } = this.box;
    const offset = Math.max(0, scrollTop * this.scrollScale());
    const first = Math.floor(offset / ROW_HEIGHT);
    const inView = this.items.slice(first, first + Math.ceil(clientHeight / ROW_HEIGHT) + 2);
    this.rows.style.transform = `translateY(${scrollTop - (offset % ROW_HEIGHT)}px)`;
    this.rows.replaceChildren(...inView.map((item, index) => this.option(item, first + index)));
    this.box.setAttribute('aria-activedescendant', `row-${this.selected}`);
  }

  /** @param {Item} item @param {number} index */
  option(item, index) {
    const row = this.rowOf(item);
    row.id = `row-${index}`;
    row.role = 'option';
    row.ariaSelected = String(index === this.selected);
    row.ariaPosInSet = String(index + 1);
    row.ariaSetSize = String(this.items.length);
    row.style.height = `${ROW_HEIGHT}px`;
    row.onclick = () => this.select(index);
    return row;
  }
}
