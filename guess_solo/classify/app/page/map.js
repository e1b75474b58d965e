// A map on which similar images lie together. A box is dragged, or moved with the arrow keys.

const MARGIN = 16;

class ImageMap {
  constructor(canvas, onChoose) {
    Object.assign(this, { canvas, onChoose, points: [], box: [0.4, 0.4, 0.6, 0.6] });
    const at = (event) => [
      (event.offsetX - MARGIN) / (canvas.clientWidth - 2 * MARGIN),
      (event.offsetY - MARGIN) / (canvas.clientHeight - 2 * MARGIN),
    ];
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.box = [...at(event), ...at(event)];
    };
    canvas.onpointermove = (event) => {
      if (!canvas.hasPointerCapture(event.pointerId)) return;
      this.box.splice(2, 2, ...at(event));
      this.draw();
    };
    canvas.onpointerup = () => this.box[0] !== this.box[2] && this.choose();
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  choose() {
    const [a, b, c, d] = this.box;
    this.onChoose({ left: Math.min(a, c), top: Math.min(b, d), right: Math.max(a, c), bottom: Math.max(b, d) });
  }

  // With Shift, the box grows or shrinks.
  move(across, down, resizes) {
    this.box = this.box.map((value, k) => value + (resizes && k < 2 ? 0 : 0.03 * (k % 2 ? down : across)));
    this.draw();
  }

  draw() {
    const { canvas } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = canvas.getContext("2d");
    const at = (x, y) => [MARGIN + x * (width - 2 * MARGIN), MARGIN + y * (height - 2 * MARGIN)];
    pen.scale(devicePixelRatio, devicePixelRatio);
    for (const [image, x, y] of this.points) {
      const [label] = entryOf(image);
      pen.fillStyle = label ? `oklch(62% .15 ${hueOf(label.split(";")[0])})` : "#8888";
      pen.beginPath();
      pen.arc(...at(x, y), label ? 4 : 2.5, 0, 2 * Math.PI);
      pen.fill();
    }
    const [[left, top], [right, bottom]] = [at(...this.box.slice(0, 2)), at(...this.box.slice(2))];
    pen.strokeStyle = "#4d7fff";
    pen.lineWidth = 2;
    pen.strokeRect(left, top, right - left, bottom - top);
  }
}
