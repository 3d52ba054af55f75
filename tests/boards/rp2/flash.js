// A serial flash chip behind the RP2040's SSI. rp2040js has none: it maps the flash however the SSI
// is set up. Here a read gives the right word only if the SSI speaks as the chip expects.
const { BasePeripheral } = require("rp2040js");

const [CTRLR0, SSIENR, BAUDR, RXFLR, SR, DR, SPI_CTRLR0] = [0, 0x08, 0x14, 0x24, 0x28, 0x60, 0xf4];
const QE = 2;
const field = (word, low, bits) => (word >>> low) & ((1 << bits) - 1);

class Flash extends BasePeripheral {
  constructor(chip, { maker, status2, hasQuad }) {
    super(chip, "SSI");
    Object.assign(this, { maker, status2, hasQuad, registers: {}, sent: [], received: [] });
    this.commands = new Set();
    this.isContinuous = this.isHeld = this.mayWrite = false;

    // The boot ROM holds chip select low through IO_QSPI. Else it rises when the SSI is idle.
    chip.peripherals[0x18000] = this;
    chip.peripherals[0x40018].readUint32 = () => 0;
    chip.peripherals[0x40018].writeUint32Atomic = (offset, value) => {
      if (offset !== 0x0c) return;
      this.isHeld = field(value, 8, 2) === 2;
      if (!this.isHeld) this.deselect();
    };
    for (const name of ["readUint32", "readUint16", "readUint8"]) {
      const read = chip[name].bind(chip);
      chip[name] = (at) => (at >>> 26 === 4 && !this.lines ? 0 : read(at));
    }
  }

  // How many data lines a mapped read takes, or 0 if the chip would not understand it.
  get lines() {
    const { [CTRLR0]: control, [SPI_CTRLR0]: spi, [SSIENR]: isOn } = this.registers;
    if (!isOn) return 0;
    if (!this.isContinuous) return control === 0x1f0300 && spi === 0x03000218 ? 1 : 0;
    return control === 0x5f0300 && spi === 0xa0002022 ? 4 : 0;
  }

  get divider() {
    return this.registers[BAUDR];
  }

  readUint32(offset) {
    if (offset === SR && !this.isHeld) this.deselect();
    if (offset === SR) return 6 | (this.received.length ? 8 : 0); // TFNF, TFE and RFNE
    if (offset === RXFLR) return this.received.length;
    return (offset === DR ? this.received.shift() : this.registers[offset]) ?? 0;
  }

  writeUint32(offset, value) {
    if (offset === DR) {
      if (this.registers[SSIENR]) this.received.push(this.answer(this.sent.push(value) - 1));
    } else if (offset === SSIENR || !this.registers[SSIENR]) {
      this.registers[offset] = value >>> 0;
      this.received = [];
    }
  }

  answer(index) {
    const [command, ...address] = this.sent;
    if (this.isContinuous || index === 0) return 0xff;
    if (command === 0x03 && index > 3) {
      return this.rp2040.flash[((address[0] << 16) | (address[1] << 8) | address[2]) + index - 4];
    }
    return { 0x9f: this.maker, 0x35: this.status2, 0x05: 0 }[command] ?? 0xff;
  }

  deselect() {
    const [command, value] = this.sent.splice(0);
    if (command === undefined) return;
    if (this.isContinuous) {
      this.isContinuous = command !== 0xff;
      return;
    }
    this.commands.add(command);
    if (command === 0x31 && this.mayWrite) this.status2 = value;
    this.mayWrite = command === 0x50 && value === undefined;
    const isQuad = this.registers[CTRLR0] === 0x5f0300 && this.registers[SPI_CTRLR0] === 0x2221;
    if (command === 0xeb && isQuad && this.hasQuad && this.status2 & QE) {
      this.isContinuous = field(value, 4, 2) === 2;
    }
  }
}

module.exports = { Flash };
