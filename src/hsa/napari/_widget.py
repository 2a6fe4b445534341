"""The dock widget, which restores the selected image layer in a worker thread."""

from typing import Any

from napari.layers import Image
from napari.qt.threading import GeneratorWorker
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QComboBox, QFormLayout, QHBoxLayout, QLabel, QProgressBar, QPushButton, QVBoxLayout, QWidget

from hsa.napari._axes import Role, build_axis_arguments, compute_preview_window, get_axis_labels, suggest_roles
from hsa.napari._job import Job, Request, Result
from hsa.napari._options import OptionsForm

POLL_INTERVAL_MS = 100


def _create_label(text: str = "", is_wrapped: bool = True) -> QLabel:
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)  # Layer names and axis labels may contain markup.
    label.setWordWrap(is_wrapped)
    return label


class RestorationWidget(QWidget):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self._viewer = napari_viewer
        self._layer: Any = None
        self._preview_layer: Any = None
        self._worker: Any = None
        self._job: Any = None
        self._roles: list[Role] = []
        self._roles_by_description: dict[Any, list[Role]] = {}
        self.role_boxes: list[QComboBox] = []

        self.title, self.status, self.options = _create_label(), _create_label(), OptionsForm()
        self.progress_bar, self._axis_form, buttons = QProgressBar(), QFormLayout(), QHBoxLayout()
        self.preview_button, self.restore_button = QPushButton("Preview"), QPushButton("Restore")
        self.cancel_button = QPushButton("Cancel")
        for button, slot in [
            (self.preview_button, self._start_preview),
            (self.restore_button, self._start_restoration),
            (self.cancel_button, self._cancel_job),
        ]:
            button.clicked.connect(slot)
            buttons.addWidget(button)
        layout = QVBoxLayout(self)
        layout.addWidget(self.title)
        layout.addLayout(self._axis_form)
        layout.addWidget(self.options)
        layout.addLayout(buttons)
        layout.addWidget(self.progress_bar)
        layout.addWidget(self.status)
        layout.addStretch()

        self._timer = QTimer(self)
        self._timer.timeout.connect(self._show_progress)
        napari_viewer.layers.selection.events.active.connect(self._show_selected_layer)
        napari_viewer.dims.events.axis_labels.connect(self._show_selected_layer)
        self._show_selected_layer()

    @property
    def is_running(self) -> bool:
        return self._job is not None

    def _show_selected_layer(self) -> None:
        """List the axes of the selected layer. Roles that the user set are kept until its description changes."""
        active = self._viewer.layers.selection.active
        layer = active if isinstance(active, Image) else None
        self.title.setText("Select one image layer." if layer is None else f"Layer: {layer.name}")
        self._layer = layer
        self._update_buttons()
        if layer is None or layer.ndim > self._viewer.dims.ndim:
            return
        labels, roles = get_axis_labels(layer, self._viewer.dims), suggest_roles(layer, self._viewer.dims)
        roles = self._roles_by_description.setdefault((layer.unique_id, *labels, *roles, *layer.data.shape), roles)
        if roles is self._roles:
            return
        self._roles, self.role_boxes = roles, []
        while self._axis_form.rowCount():
            self._axis_form.removeRow(0)
        for label, length, role in zip(labels, layer.data.shape, roles, strict=False):
            box = QComboBox()
            box.addItems([str(choice) for choice in Role])
            box.setCurrentText(role)
            box.currentTextChanged.connect(self._store_roles)
            self._axis_form.addRow(_create_label(f"axis {label} ({length})", is_wrapped=False), box)
            self.role_boxes.append(box)

    def _store_roles(self) -> None:
        self._roles[:] = [Role(box.currentText()) for box in self.role_boxes]

    def _update_buttons(self) -> None:
        for button in (self.preview_button, self.restore_button):
            button.setEnabled(self._layer is not None and not self.is_running)
        self.cancel_button.setEnabled(self.is_running)

    def _start_preview(self) -> None:
        self._start_job(is_preview_only=True)

    def _start_restoration(self) -> None:
        self._start_job(is_preview_only=False)

    def _start_job(self, is_preview_only: bool) -> None:
        self._show_selected_layer()  # The layer's data or units may have been replaced since it was selected.
        layer, roles = self._layer, self._roles
        try:
            arguments = build_axis_arguments(layer, roles) | self.options.build_arguments()
        except ValueError as error:
            self._show_error(error)
            return
        job = self._job = Job(layer, arguments, self.options.uncertainty.isChecked())
        preview = Request(compute_preview_window(layer, self._viewer, roles), is_preview=True)
        requests = [preview] if is_preview_only or preview.window != job.whole_window else []
        if not is_preview_only:
            requests.append(Request(job.whole_window, is_preview=False))
        self.status.setText(f"Restoring {job.name}")
        # With PySide, napari's `create_worker` raises a TypeError of its own whenever the worker fails.
        worker: Any = GeneratorWorker(job.run, requests, lambda: worker.abort_requested)
        self._worker = worker
        worker.yielded.connect(self._add_result)
        worker.errored.connect(self._show_error)
        worker.finished.connect(self._finish_job)
        self.destroyed.connect(worker.quit)
        worker.start()
        self._timer.start(POLL_INTERVAL_MS)
        self._update_buttons()

    def _show_progress(self) -> None:
        self.progress_bar.setValue(round(100 * self._job.completed_fraction))

    def _cancel_job(self) -> None:
        self._worker.quit()
        self.status.setText("Cancelled.")

    def _add_result(self, result: Result) -> None:
        if self._worker.abort_requested:
            return
        layers = self._viewer.layers
        selection = list(layers.selection)
        if self._preview_layer is not None and self._preview_layer in layers:
            layers.remove(self._preview_layer)
        added = [self._viewer.add_image(data, **keywords) for data, keywords in result.layers]
        self._preview_layer = added[0] if result.is_preview else None
        # napari selects a new layer, so the next click would restore the result again.
        layers.selection = [layer for layer in selection if layer in layers]
        self.status.setText(f"Added {', '.join(layer.name for layer in reversed(added))}.")

    def _show_error(self, error: Exception) -> None:
        self.status.setText(f"Failed: {error}")

    def _finish_job(self) -> None:
        self.destroyed.disconnect(self._worker.quit)
        self._job = self._worker = None
        self._timer.stop()
        self.progress_bar.reset()
        self._update_buttons()
